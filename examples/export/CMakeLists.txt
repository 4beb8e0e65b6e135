# compare.py builds this, and sets EXPORTS to the folder into which it exported the two libraries.
cmake_minimum_required(VERSION 3.17)
project(caller C CXX)
find_package(CUDAToolkit REQUIRED)

add_subdirectory(${EXPORTS}/radar radar EXCLUDE_FROM_ALL)
add_subdirectory(${EXPORTS}/image image EXCLUDE_FROM_ALL)

add_executable(caller caller.cpp)
target_compile_features(caller PRIVATE cxx_std_17)
target_link_libraries(caller PRIVATE radar image CUDA::cudart_static)
