// device: kunlun-p800
// Sums a vector over all the cards with BKCL, from one thread for each.
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "xpu/bkcl.h"

void check(int status) {
  if (status != 0) std::exit(1);
}

void run_rank(int rank, int ranks, BKCLUniqueId id) {
  std::vector<float> values(1 << 20, rank + 1.0f);
  const size_t bytes = values.size() * sizeof(float);
  BKCLContext_t context;
  void* x;
  check(xpu_set_device(rank));
  check(bkcl_init_rank(&context, rank, ranks, &id));
  check(xpu_malloc(&x, bytes));
  check(xpu_memcpy(x, values.data(), bytes, XPU_HOST_TO_DEVICE));
  check(bkcl_all_reduce(context, x, x, values.size(), BKCL_FLOAT, BKCL_ADD, nullptr));
  check(xpu_wait());
  check(xpu_memcpy(values.data(), x, bytes, XPU_DEVICE_TO_HOST));
  if (rank == 0) std::printf("The sum over %d cards is %g.\n", ranks, values[0]);
  check(xpu_free(x));
  check(bkcl_destroy_context(context));
}

int main() {
  int ranks;
  BKCLUniqueId id;
  check(xpu_device_count(&ranks));
  check(bkcl_get_unique_id(&id));
  std::vector<std::thread> threads;
  for (int rank = 0; rank < ranks; ++rank) threads.emplace_back(run_rank, rank, ranks, id);
  for (std::thread& each : threads) each.join();
}
