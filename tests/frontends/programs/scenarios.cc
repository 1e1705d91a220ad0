// Small programs, chosen by the first argument. Each marked line must have that finding, and no
// other line any. One that has no mark must also exit 0.
#include <signal.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "xpu/api.h"
#include "xpu/golden.h"

namespace api = baidu::xpu::api;
using Floats = std::vector<float>;

std::map<std::string, void (*)()> scenarios;
api::Context* ctx;

#define SCENARIO(name)                               \
  void name();                                       \
  bool name##_is_listed = (scenarios[#name] = name); \
  void name()
#define CHECK(condition) \
  if (!(condition)) std::fprintf(stderr, "line %d\n", __LINE__), std::exit(9)

template <typename T>
struct OnCard {
  T* p = nullptr;
  size_t n;
  explicit OnCard(size_t n, XPUMemoryKind kind = XPU_MEM_MAIN) : n(n) {
    CHECK(xpu_malloc(reinterpret_cast<void**>(&p), n * sizeof(T), kind) == 0);
  }
  OnCard(std::initializer_list<T> values) : OnCard(values.size()) {
    CHECK(xpu_memcpy(p, values.begin(), n * sizeof(T), XPU_HOST_TO_DEVICE) == 0);
  }
  ~OnCard() { xpu_free(p); }
  std::vector<T> get() const {
    std::vector<T> values(n);
    CHECK(xpu_wait() == 0 && xpu_memcpy(values.data(), p, n * sizeof(T), XPU_DEVICE_TO_HOST) == 0);
    return values;
  }
};

// Sound programs

SCENARIO(shapes_of_every_kind) {
  OnCard<float> x{1, 2, 3, 4, 5, 6}, y(6);
  const std::vector<int> narrow{2, 3};
  const std::vector<int64_t> wide{1, 0};
  CHECK(api::transpose(ctx, x.p, y.p, narrow, wide) == 0 && y.get() == (Floats{1, 4, 2, 5, 3, 6}));
  CHECK(api::concat<float>(ctx, {x.p + 4, x.p}, y.p, {{2}, {4}}, 0) == 0);
  CHECK(y.get() == (Floats{5, 6, 1, 2, 3, 4}));
  const std::vector<std::vector<int>> parts{{1}, {5}};
  CHECK(api::concat<float>(ctx, {x.p + 5, x.p}, y.p, parts, 0) == 0 && y.get()[0] == 6);
}

SCENARIO(a_primitive_as_a_function_object) {
  using Shape = const std::vector<int64_t>&;
  std::function<int(api::Context*, const float*, const float*, float*, Shape, Shape)> add =
      api::broadcast_add<float>;
  OnCard<float> x{1, 2}, y(2);
  CHECK(add(ctx, x.p, x.p, y.p, {2}, {1}) == 0 && y.get() == (Floats{2, 3}));
}

SCENARIO(numbers_cross_exactly) {
  OnCard<int64_t> large(1);
  CHECK(api::constant(ctx, large.p, 1, (1LL << 62) + 1) == 0 && large.get()[0] == (1LL << 62) + 1);
  OnCard<float> x(1);
  for (float value : {0.1f, -0.0f, 1e-45f, 3.4e38f, -INFINITY, NAN}) {
    CHECK(api::constant(ctx, x.p, 1, value) == 0 && std::memcmp(x.get().data(), &value, 4) == 0);
  }
}

template <typename Half>
void halves_round_as_the_card_does() {
  const Floats cases{0, 1, -1.5f, 0.1f, 2049, 2051, 65504, 65519, 6e-8f, 2.9e-8f, 6.1e-5f, 257, 259};
  OnCard<float> x(cases.size());
  OnCard<Half> y(cases.size());
  xpu_memcpy(x.p, cases.data(), 4 * cases.size(), XPU_HOST_TO_DEVICE);
  CHECK(api::cast(ctx, x.p, y.p, x.n) == 0 && api::cast(ctx, y.p, x.p, x.n) == 0);
  for (size_t i = 0; i < x.n; ++i) CHECK(y.get()[i].val == Half(cases[i]).val && x.get()[i] == y.get()[i]);
}

SCENARIO(halves) {
  halves_round_as_the_card_does<float16>();
  halves_round_as_the_card_does<bfloat16>();
}

SCENARIO(a_large_copy_comes_back_whole) {
  std::vector<int> sent(3000001), back(sent.size());
  for (size_t i = 0; i < sent.size(); ++i) sent[i] = i;
  OnCard<int> first(sent.size()), second(sent.size());
  CHECK(xpu_memcpy(first.p, sent.data(), 4 * sent.size(), XPU_HOST_TO_DEVICE) == 0);
  CHECK(xpu_memcpy(second.p, first.p, 4 * sent.size(), XPU_DEVICE_TO_DEVICE) == 0);
  CHECK(second.get() == sent);
}

SCENARIO(attributes_and_codes) {
  uint64_t model, l3;
  int count;
  void* p = &count;
  CHECK(xpu_device_get_attr(&model, XPUATTR_MODEL, 0) == 0 && model == R200);
  CHECK(xpu_device_get_attr(&l3, XPUATTR_MEM_L3_CAPACITY, 0) == 0 && l3 >> 20 >= 63);
  CHECK(ctx->dev().type() == api::kXPU2 && ctx->max_ptr_size() == 6);
  CHECK(xpu_device_count(&count) == 0 && count == 1 && xpu_set_device(1) == XPUERR_INVALID_DEVICE);
  CHECK(xpu_malloc(&p, l3 + 1, XPU_MEM_L3) == XPUERR_NOMEM && p == nullptr);
  CHECK(xpu_wait(&count) == XPUERR_INVALID_PARAM && xpu_free(nullptr) == 0);
  CHECK(api::constant<float>(nullptr, nullptr, 1, 0) == api::INVALID_PARAM);
}

SCENARIO(a_lent_workspace_bounds_the_guards) {
  OnCard<char> l3(4096, XPU_MEM_L3);
  CHECK(ctx->_l3_mgr.set(l3.p, 4096) == 0 && ctx->_l3_mgr.get_size() == 4096);
  api::ctx_guard guard(ctx);
  float* fits = guard.alloc_l3<float>(1024);
  CHECK(fits && !guard.alloc_l3<float>(1) && guard.alloc_l3_or_gm<float>(1));
  CHECK(reinterpret_cast<uintptr_t>(fits) % 64 == 0 && api::constant(ctx, fits, 1024, 1) == 0);
}

SCENARIO(the_older_workspace) {
  CHECK(api::set_workspace_l3_size(ctx, 1 << 20) == 0 && ctx->workspace_l3_size == 1 << 20);
  OnCard<float> x{1, 2}, y(2);
  void* scratch = api::alloc_workspace(ctx, 8);
  CHECK(api::memcpy_device(ctx, scratch, x.p, 8) == 0 && api::memcpy_device(ctx, y.p, scratch, 8) == 0);
  api::free_workspace(ctx);
  CHECK(y.get() == x.get());
}

SCENARIO(many_contexts_come_and_go) {
  for (int i = 0; i < 200; ++i) {
    api::Context own(api::kXPU2);
    CHECK(xpu_stream_create(&own.xpu_stream) == 0);
    api::ctx_guard guard(&own);
    CHECK(api::constant(&own, guard.alloc<float>(64), 64, 1) == 0);
  }
}

SCENARIO(a_failure_that_is_handled) {
  OnCard<float> x{1, 2}, y(1);
  if (api::reduce_sum(ctx, x.p, y.p, {2}, {1})) CHECK(api::reduce_sum(ctx, x.p, y.p, {2}, {0}) == 0);
  if (api::relu(ctx, x.p, x.p, 0)) CHECK(api::relu(ctx, x.p, x.p, 2) == 0);
  CHECK(y.get()[0] == 3 && x.get()[1] == 2);
}

SCENARIO(threads_take_turns) {
  std::vector<std::thread> threads;
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([t] {
      api::Context own(api::kXPU2);
      OnCard<int> x(1);
      for (int i = 0; i < 20; ++i) CHECK(api::constant(&own, x.p, 1, t * i) == 0 && x.get()[0] == t * i);
    });
  }
  for (std::thread& each : threads) each.join();
}

SCENARIO(a_copy_between_two_cards) {
  OnCard<float> x{1, 2};
  CHECK(xpu_set_device(1) == 0);
  api::Context second(api::kXPU2);
  OnCard<float> y(2);
  CHECK(xpu_memcpy_peer(1, y.p, 0, x.p, 8) == 0 && api::square(&second, y.p, y.p, 2) == 0);
  CHECK(y.get() == (Floats{1, 4}));
}

SCENARIO(indices_on_the_card_alone) {
  OnCard<float> updates{7, 8}, y{1, 2, 3};
  OnCard<int> index{2, 0};
  const api::VectorParam<int> rows{nullptr, 2, index.p};
  CHECK(api::scatter(ctx, updates.p, y.p, rows, 3, 1, true) == 0 && y.get() == (Floats{8, 2, 7}));
}

SCENARIO(a_result_for_the_host) {
  OnCard<float> boxes{0, 0, 4, 4, 0, 0, 4, 5, 9, 9, 12, 12};
  OnCard<int> kept(3);
  int count = 0;
  CHECK(api::sorted_nms<float>(ctx, boxes.p, kept.p, count, 3, 0.5f, false) == 0 && count == 2);
}

SCENARIO(scratch_is_the_workspaces_own_bytes) {
  OnCard<float> lent(16, XPU_MEM_L3);
  CHECK(api::constant(ctx, lent.p, 16, 1) == 0 && ctx->_l3_mgr.set(lent.p, 64) == 0);
  api::ctx_guard guard(ctx);
  CHECK(api::constant(ctx, guard.alloc_l3<float>(2), 2, 5) == 0);
  CHECK(lent.get()[1] == 5 && lent.get()[2] == 1);
}

SCENARIO(a_null_that_was_handled_is_not_blamed) {
  api::ctx_guard guard(ctx);
  float* scratch = guard.alloc_l3<float>(1 << 28);
  if (!scratch) scratch = guard.alloc<float>(4);
  CHECK(api::relu<float>(ctx, nullptr, scratch, 4) == api::INVALID_PARAM);
}

SCENARIO(the_stream_may_go_first) {
  CHECK(xpu_stream_create(&ctx->xpu_stream) == 0);
  api::ctx_guard guard(ctx);
  CHECK(xpu_stream_destroy(ctx->xpu_stream) == 0 && ctx->_l3_mgr.set(nullptr, 0) == 0);
}

SCENARIO(nullptr_for_a_type_with_a_default) {
  OnCard<float> x{1, 3}, y(2);
  CHECK(api::layer_norm<float>(ctx, x.p, y.p, 1, 2, 0, nullptr, nullptr, nullptr, nullptr) == 0);
  float16 sum = 1;
  CHECK((sum += y.get()[1]) == 2.0f);
}

// Faults

SCENARIO(use_after_free) {
  float* stale = OnCard<float>{1}.p;
  OnCard<float> same_place{2};
  api::relu(ctx, stale, same_place.p, 1);  // finds use-after-free
}

SCENARIO(before_the_start) {
  OnCard<float> x{1, 2}, y(2);
  api::relu(ctx, x.p - 1, y.p, 2);  // finds out-of-bounds-read
  CHECK(xpu_wait() == XPUERR_KEXCEPTION && api::relu(ctx, x.p, y.p, 2) == api::RUNTIME_ERROR);
}

SCENARIO(a_copy_too_long) {
  OnCard<float> x(2);
  xpu_memcpy(x.p, Floats(3).data(), 12, XPU_HOST_TO_DEVICE);  // finds out-of-bounds-write
}

SCENARIO(bad_frees) {
  void* p;
  xpu_malloc(&p, 64);
  xpu_free(p);
  xpu_free(p);   // finds double-free
  xpu_free(&p);  // finds invalid-free
  api::ctx_guard guard(ctx);
  xpu_free(guard.alloc<float>(1));  // finds invalid-free
}

SCENARIO(never_written) {
  OnCard<float> x(2), y(2);
  api::relu(ctx, x.p, y.p, 2);  // finds uninitialized-read
}

SCENARIO(another_type) {
  OnCard<float> x(2), y(2);
  api::constant(ctx, x.p, 2, 1);
  api::relu(ctx, reinterpret_cast<float16*>(x.p), reinterpret_cast<float16*>(y.p), 4);  // finds type-mismatch
}

SCENARIO(a_host_pointer) {
  OnCard<float> y(2);
  api::relu(ctx, Floats(2).data(), y.p, 2);  // finds host-pointer
  y.get();
}

SCENARIO(a_copy_the_wrong_way) {
  OnCard<float> x{1};
  float host;
  xpu_memcpy(&host, x.p, 4, XPU_HOST_TO_DEVICE);  // finds host-dereference
}

SCENARIO(the_host_writes) {
  OnCard<float> x{1, 2};
  x.p[1] = 3;  // finds host-dereference
}

SCENARIO(the_host_reads_through_the_standard_library) {
  OnCard<float> x{1, 2, 3};
  Floats copy(x.p, x.p + 3);  // finds host-dereference
}

SCENARIO(a_copy_without_a_wait) {
  OnCard<float> x(1);
  float host = 0;
  api::constant(ctx, x.p, 1, 1);
  xpu_memcpy(&host, x.p, 4, XPU_DEVICE_TO_HOST);  // finds missing-wait
}

SCENARIO(a_wait_for_the_wrong_stream) {
  OnCard<float> x{1}, y(1);
  xpu_stream_create(&ctx->xpu_stream);
  api::relu(ctx, x.p, y.p, 1);
  xpu_wait();
  xpu_memcpy(x.p, Floats(1).data(), 4, XPU_HOST_TO_DEVICE);  // finds missing-wait
}

SCENARIO(l3_that_is_not_there) {
  api::ctx_guard guard(ctx);
  float* scratch = guard.alloc_l3<float>(1 << 28);
  api::constant(ctx, scratch + 5000, 8, 0);  // finds null-pointer
}

SCENARIO(a_malloc_that_fails) {
  void* p;
  xpu_malloc(&p, 1ULL << 40);  // finds unchecked-status
  xpu_memcpy(p, Floats(1).data(), 4, XPU_HOST_TO_DEVICE);  // finds null-pointer
}

SCENARIO(a_failure_feeds_a_primitive) {
  OnCard<float> x{1, 2}, y(2), z(2);
  int unread = api::transpose(ctx, x.p, y.p, {1, 2}, {1, 1});  // finds unchecked-status
  api::relu(ctx, y.p, z.p, 2);
}

SCENARIO(two_contexts_share_a_workspace) {
  OnCard<char> l3(4096, XPU_MEM_L3);
  api::Context other(api::kXPU2);
  xpu_stream_create(&other.xpu_stream);
  for (api::Context* each : {ctx, &other}) {
    each->_l3_mgr.set(l3.p, 4096);
    api::ctx_guard guard(each);
    api::constant(each, guard.alloc_l3<float>(8), 8, 0);  // finds scratch-race
  }
}

SCENARIO(a_freed_workspace) {
  ctx->_l3_mgr.set(OnCard<char>(4096, XPU_MEM_L3).p, 4096);
  api::ctx_guard guard(ctx);
  api::constant(ctx, guard.alloc_l3<float>(8), 8, 0);  // finds use-after-free
}

SCENARIO(two_live_guards_in_one_workspace) {
  OnCard<float> l3(1024, XPU_MEM_L3);
  api::Context other(api::kXPU2);
  ctx->_l3_mgr.set(l3.p, 4096), other._l3_mgr.set(l3.p, 4096);
  api::ctx_guard first(ctx), second(&other);
  first.alloc_l3<float>(8);
  second.alloc_l3<float>(8);  // finds scratch-race
}

SCENARIO(destroyed_handles) {
  OnCard<float> x(1);
  api::Context* gone = api::create_context();
  api::destroy_context(gone);
  api::constant(gone, x.p, 1, 0);  // finds use-after-free
  xpu_stream_create(&ctx->xpu_stream);
  xpu_stream_destroy(ctx->xpu_stream);
  api::constant(ctx, x.p, 1, 0);  // finds use-after-free
}

SCENARIO(statuses_thrown_away) {
  OnCard<float> x{1}, y(1);
  api::relu<float>(ctx, x.p, nullptr, 1);  // finds unchecked-status
  api::reduce_sum(ctx, x.p, y.p,  // finds unchecked-status
                  {1LL << 32, 1LL << 32}, {0});
  y.get();
  int unread = xpu_memcpy(x.p, nullptr, 4, XPU_HOST_TO_DEVICE);  // finds unchecked-status
  x.get();
}

SCENARIO(the_device_copy_of_a_vector_param) {
  OnCard<float> x{1, 2}, y(1);
  OnCard<int> index{1}, written{2};
  const int shape[] = {2};
  CHECK(api::gather_nd(ctx, x.p, index.p, y.p, {shape, 1, written.p}, {1, 1}) == 0 && y.get()[0] == 2);
  api::gather_nd(ctx, x.p, index.p, y.p, {shape, 1, OnCard<int>(1).p}, {1, 1});  // finds uninitialized-read
}

SCENARIO(the_other_of_two_cards) {
  OnCard<float> x{1};
  xpu_set_device(1);
  api::Context second(api::kXPU2);
  api::relu(&second, x.p, x.p, 1);  // finds wrong-device
}

// Endings, which have one launch each

void launch_and_leak() {
  float* x;
  xpu_malloc(reinterpret_cast<void**>(&x), 4);
  api::constant(ctx, x, 1, 0);
}

int main(int, char** arguments) {
  ctx = api::create_context();
  const std::string name = arguments[1];
  if (scenarios.count(name)) return scenarios[name](), 0;
  if (name == "echo") {
    for (char** each = arguments + 2; *each; ++each) std::printf("%s\n", *each);
    for (int letter; (letter = std::getchar()) != EOF;) std::putchar(letter);
    return 7;
  }
  if (name == "nested") return WEXITSTATUS(std::system(arguments[0]));
  launch_and_leak();
  if (name == "exit") std::exit(0);
  if (name == "abort") std::abort();
  if (name == "throw") Floats().at(1);
  if (name == "crash") *static_cast<volatile int*>(nullptr) = 1;
  if (name == "kill") raise(SIGKILL);
  if (name == "stubborn") signal(SIGINT, SIG_IGN);
  if (name == "hang" || name == "stubborn") {
    if (fork() == 0) setsid();
    std::printf("%d\n", getpid()), std::fflush(stdout);
    for (;;) pause();
  }
}
