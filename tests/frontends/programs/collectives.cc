// Programs on four cards, chosen by the first argument. Each marked line must have that finding.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "xpu/bkcl.h"

using Floats = std::vector<float>;
std::map<std::string, void (*)()> scenarios;
BKCLContext_t comms[4];

#define SCENARIO(name)                               \
  void name();                                       \
  bool name##_is_listed = (scenarios[#name] = name); \
  void name()
#define CHECK(condition) \
  if (!(condition)) std::fprintf(stderr, "line %d\n", __LINE__), std::exit(9)

struct OnCard {
  void* p = nullptr;
  size_t n;
  OnCard(const Floats& values) : n(values.size()) {
    CHECK(xpu_malloc(&p, 4 * n) == 0 && xpu_memcpy(p, values.data(), 4 * n, XPU_HOST_TO_DEVICE) == 0);
  }
  ~OnCard() { xpu_free(p); }
  Floats read() {
    Floats values(n);
    CHECK(xpu_wait() == 0 && xpu_memcpy(values.data(), p, 4 * n, XPU_DEVICE_TO_HOST) == 0);
    return values;
  }
};

void on_each_card(std::function<void(int, BKCLContext_t)> body) {
  CHECK(bkcl_comm_init_all(comms, 4, nullptr) == BKCL_SUCCESS);
  std::vector<std::thread> threads;
  for (int rank = 0; rank < 4; ++rank) {
    threads.emplace_back([=] { xpu_set_device(rank), body(rank, comms[rank]); });
  }
  for (std::thread& each : threads) each.join();
}

SCENARIO(each_collective_gives_its_values) {
  on_each_card([](int rank, BKCLContext_t comm) {
    const float r = rank;
    OnCard x({r, 10 + r, 20 + r, 30 + r}), y(Floats(4)), one(Floats(1));
    CHECK(bkcl_all_reduce(comm, x.p, y.p, 4, BKCL_FLOAT, BKCL_MAX, nullptr) == 0);
    CHECK(y.read() == Floats({3, 13, 23, 33}));
    CHECK(bkcl_all_gather(comm, x.p, 1, y.p, BKCL_FLOAT, nullptr) == 0);
    CHECK(y.read() == Floats({0, 1, 2, 3}));
    CHECK(bkcl_reduce_scatter(comm, x.p, one.p, 1, BKCL_FLOAT, BKCL_ADD, nullptr) == 0);
    CHECK(one.read() == Floats({40 * r + 6}));
    CHECK(bkcl_all_to_all(comm, x.p, 1, y.p, BKCL_FLOAT, nullptr) == 0);
    CHECK(y.read() == Floats({10 * r, 10 * r + 1, 10 * r + 2, 10 * r + 3}));
    CHECK(bkcl_broadcast(comm, rank == 2 ? x.p : nullptr, y.p, 4, BKCL_FLOAT, 2, nullptr) == 0);
    CHECK(y.read() == Floats({2, 12, 22, 32}));
    bkcl_group_start();
    CHECK(bkcl_send(comm, x.p, 1, (rank + 1) % 4, BKCL_FLOAT, nullptr) == 0);
    CHECK(bkcl_recv(comm, one.p, 1, (rank + 3) % 4, BKCL_FLOAT, nullptr) == 0);
    CHECK(bkcl_group_end() == 0 && one.read()[0] == (rank + 3) % 4);
  });
}

SCENARIO(one_thread_groups_its_calls) {
  const int devices[] = {3, 1};
  CHECK(bkcl_comm_init_all(comms, 2, devices) == 0);
  xpu_set_device(1);
  OnCard b({5});
  xpu_set_device(3);
  OnCard a({2});
  CHECK(bkcl_send(comms[0], a.p, 1, 2, BKCL_FLOAT, nullptr) == BKCL_INVALID_ARGUMENT);
  bkcl_group_start();
  CHECK(bkcl_all_reduce(comms[0], a.p, a.p, 1, BKCL_FLOAT, BKCL_PRODUCT, nullptr) == 0);
  CHECK(bkcl_all_reduce(comms[1], b.p, b.p, 1, BKCL_FLOAT, BKCL_PRODUCT, nullptr) == 0);
  CHECK(bkcl_group_end() == 0 && a.read()[0] == 10);
  CHECK(bkcl_group_end() == BKCL_INVALID_ARGUMENT);
}

SCENARIO(a_late_rank_is_no_deadlock) {
  on_each_card([](int rank, BKCLContext_t comm) {
    OnCard x({1});
    if (rank == 3) usleep(700000);
    CHECK(bkcl_all_reduce(comm, x.p, x.p, 1, BKCL_FLOAT, BKCL_ADD, nullptr) == 0 && x.read()[0] == 4);
  });
}

SCENARIO(one_rank_has_another_count) {
  on_each_card([](int rank, BKCLContext_t comm) {
    OnCard x(Floats(8));
    if (rank == 1) bkcl_all_reduce(comm, x.p, x.p, 7, BKCL_FLOAT, BKCL_ADD, nullptr);  // finds collective-mismatch
    if (rank != 1) bkcl_all_reduce(comm, x.p, x.p, 8, BKCL_FLOAT, BKCL_ADD, nullptr);
  });
}

SCENARIO(one_rank_leaves_early) {
  on_each_card([](int rank, BKCLContext_t comm) {
    OnCard x(Floats(8));
    if (rank != 2) bkcl_all_reduce(comm, x.p, x.p, 8, BKCL_FLOAT, BKCL_ADD, nullptr);  // finds deadlock
  });
}

SCENARIO(one_thread_joins_the_ranks_in_turn) {
  BKCLUniqueId id;
  bkcl_get_unique_id(&id);
  bkcl_init_rank(comms, 0, 2, &id);  // finds deadlock
}

SCENARIO(a_group_is_never_ended) {
  CHECK(bkcl_comm_init_all(comms, 1, nullptr) == 0);
  OnCard x({1});
  bkcl_group_start();
  bkcl_all_reduce(comms[0], x.p, x.p, 1, BKCL_FLOAT, BKCL_ADD, nullptr);  // finds deadlock
}

SCENARIO(a_peer_is_copied_from_while_it_reduces) {
  OnCard copy(Floats(8));
  on_each_card([&](int rank, BKCLContext_t comm) {
    OnCard x(Floats(8));
    bkcl_all_reduce(comm, x.p, x.p, 8, BKCL_FLOAT, BKCL_ADD, nullptr);
    if (rank == 1) xpu_memcpy_peer(0, copy.p, 1, x.p, 32);  // finds read-write-race
  });
}

int main(int, char** arguments) { scenarios.at(arguments[1])(); }
