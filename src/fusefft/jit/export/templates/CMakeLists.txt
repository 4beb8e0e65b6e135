# Builds the library NAME and the program NAME_example. fusefft wrote this file.
cmake_minimum_required(VERSION 3.16)
project(NAME C)

if(NOT NAME_LINKAGE)
  set(NAME_LINKAGE SHARED CACHE STRING "Whether the library is SHARED or STATIC")
endif()
add_library(NAME ${NAME_LINKAGE} NAME.c @objects@)
target_include_directories(NAME INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})

add_executable(NAME_example NAME_example.c)
target_link_libraries(NAME_example PRIVATE NAME)

set_target_properties(NAME NAME_example PROPERTIES C_STANDARD 11 C_EXTENSIONS OFF)
set_target_properties(NAME PROPERTIES POSITION_INDEPENDENT_CODE ON WINDOWS_EXPORT_ALL_SYMBOLS ON)
target_link_libraries(NAME PUBLIC ${CMAKE_DL_LIBS} $<$<BOOL:${UNIX}>:m>)

install(TARGETS NAME)
install(FILES NAME.h TYPE INCLUDE)

# A library for the CPU runs on one thread unless OpenMP is found.
option(NAME_THREADS "Share the work among OpenMP's threads" @is_cpu@)
if(NAME_THREADS)
  find_package(OpenMP COMPONENTS C)
  target_link_libraries(NAME PRIVATE $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_C>)
endif()
