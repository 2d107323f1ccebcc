// Heston's Euler scheme as a CUDA programmer would write it: one thread a path, on cuRAND's Philox.
#include <curand_kernel.h>

struct Heston { float v0, kappa, theta, xi, rho, expiry; };

__global__ void euler(float* log_returns, int paths, int time_steps, Heston model) {
  const int path = blockIdx.x * blockDim.x + threadIdx.x;
  if (path >= paths) return;
  curandStatePhilox4_32_10_t state;
  curand_init(0, path, 0, &state);
  const float dt = model.expiry / time_steps, apart = sqrtf(1 - model.rho * model.rho);
  float log_return = 0, variance = model.v0;
  auto advance = [&](float own, float other) {
    const float positive = fmaxf(variance, 0), deviation = sqrtf(positive * dt);
    log_return += deviation * (model.rho * own + apart * other) - 0.5f * dt * positive;
    variance += model.kappa * dt * (model.theta - positive) + model.xi * deviation * own;
  };
  for (int step = 0; step < time_steps; step += 2) {
    const float4 normals = curand_normal4(&state);
    advance(normals.x, normals.y);
    advance(normals.z, normals.w);
  }
  log_returns[path] = log_return;
}

// `time_steps` is even. The result is a cudaError_t.
extern "C" int simulate(int device, float* log_returns, int paths, int time_steps, const Heston* model) {
  cudaSetDevice(device);
  euler<<<(paths + 255) / 256, 256>>>(log_returns, paths, time_steps, *model);
  return cudaGetLastError();
}
