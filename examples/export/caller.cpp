// Calls two exported libraries, on a stream and from a CUDA graph. It reads their inputs and
// Python's results from the current folder, demands the same bits, and prints the time of a run.
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "image.h"
#include "radar.h"

using Bytes = std::vector<char>;

static void check(cudaError_t error) {
  if (error) throw std::runtime_error(cudaGetErrorString(error));
}

static void check(int status, const char *(*describe)(int)) {
  if (status) throw std::runtime_error(describe(status));
}

static Bytes read_file(const std::string &path) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  if (!file) throw std::runtime_error("cannot read " + path);
  Bytes bytes(file.tellg());
  file.seekg(0).read(bytes.data(), bytes.size());
  return bytes;
}

static void *upload(const std::string &path) {
  Bytes bytes = read_file(path);
  void *memory;
  check(cudaMalloc(&memory, bytes.size()));
  check(cudaMemcpy(memory, bytes.data(), bytes.size(), cudaMemcpyHostToDevice));
  return memory;
}

// The least of 7 trials, as in compare.py.
static double microseconds(cudaStream_t stream, int runs, const std::function<void()> &run) {
  using Clock = std::chrono::steady_clock;
  auto least = Clock::duration::max();
  for (int trial = 0; trial < 7; trial++) {
    auto start = Clock::now();
    for (int n = 0; n < runs; n++) run();
    check(cudaStreamSynchronize(stream));
    least = std::min(least, Clock::now() - start);
  }
  return std::chrono::duration<double, std::micro>(least).count() / runs;
}

static void compare(const std::string &name, cudaStream_t stream, int runs,
                    const std::function<void(void *)> &run) {
  Bytes wanted = read_file(name + ".result"), found(wanted.size());
  void *result;
  check(cudaMalloc(&result, wanted.size()));

  // In this mode, capture fails if the library allocates or waits.
  cudaGraph_t graph;
  cudaGraphExec_t instance;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  run(result);
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiateWithFlags(&instance, graph, 0));

  auto report = [&](const char *way, const std::function<void()> &work) {
    check(cudaMemsetAsync(result, 0xFF, wanted.size(), stream));
    double time = microseconds(stream, runs, work);
    check(cudaMemcpy(found.data(), result, found.size(), cudaMemcpyDeviceToHost));
    if (found != wanted) throw std::runtime_error(name + " differs from Python's result");
    std::printf("%s from %s: %.1f us, with Python's bits\n", name.c_str(), way, time);
  };
  report("C++", [&] { run(result); });
  report("a CUDA graph", [&] { check(cudaGraphLaunch(instance, stream)); });
}

int main() {
  void *counts = upload("counts"), *slow = upload("slow"), *fast = upload("fast");
  void *pixels = upload("pixels");
  check(cudaDeviceSynchronize());
  cudaStream_t stream;
  check(cudaStreamCreate(&stream));

  radar_plan *radar;
  check(radar_create(&radar, stream), radar_error);
  compare("radar", stream, 50, [&](void *map) {
    check(radar_run(radar, stream, counts, slow, fast, map), radar_error);
  });
  radar_destroy(radar);

  image_plan *image;
  check(image_create(&image, stream), image_error);
  compare("image", stream, 2000, [&](void *spectrum) {
    check(image_run(image, stream, pixels, spectrum), image_error);
  });
  image_destroy(image);
}
