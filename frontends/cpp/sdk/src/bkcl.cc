// BKCL's functions. Each call is made inside a group, whose end waits for the other ranks.
#include "xpu/bkcl.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "xpusim/message.h"

// Paddle reads a context's rank, device and number of ranks as its first three ints.
struct BKCLContext {
  int rank, device, ranks;
  int64_t handle;
};

namespace {

constexpr int kLongestPauseMicroseconds = 2000;

template <typename... Arguments>
xpusim::Reply ask_bkcl(const char* name, Arguments... arguments) {
  int device = 0;
  xpu_current_device(&device);
  return xpusim::ask(name, device, arguments...);
}

BKCLResult_t result_in(const xpusim::Reply& reply) {
  return reply.status > BKCL_INTERNAL_ERROR ? BKCL_RUNTIME_ERROR : BKCLResult_t(reply.status);
}

BKCLResult_t end_group_after(BKCLResult_t result) {
  const BKCLResult_t ended = bkcl_group_end();
  return result == BKCL_SUCCESS ? ended : result;
}

BKCLResult_t call(const char* name, BKCLContext_t context, const void* source, void* destination,
                  size_t count, BKCLDataType type, int option, XPUStream stream) {
  using xpusim::number;
  bkcl_group_start();
  return end_group_after(result_in(ask_bkcl(name, context ? context->handle : 0, number(source),
                                            number(destination), count, type, option, number(stream))));
}

}  // namespace

BKCLResult_t bkcl_get_unique_id(BKCLUniqueId* id) {
  if (!id) return BKCL_INVALID_ARGUMENT;
  const xpusim::Reply reply = ask_bkcl("bkcl_get_unique_id");
  *id = BKCLUniqueId{};
  std::memcpy(id->id, &reply.value, sizeof reply.value);
  return result_in(reply);
}

BKCLResult_t bkcl_init_rank(BKCLContext_t* context, int rank, int ranks, const BKCLUniqueId* id) {
  if (!context || !id) return BKCL_INVALID_ARGUMENT;
  int64_t key;
  std::memcpy(&key, id->id, sizeof key);
  bkcl_group_start();
  const xpusim::Reply reply = ask_bkcl("bkcl_init_rank", key, rank, ranks);
  *context = reply.status ? nullptr : new BKCLContext{rank, 0, ranks, reply.value};
  if (*context) xpu_current_device(&(*context)->device);
  return end_group_after(result_in(reply));
}

BKCLResult_t bkcl_comm_init_all(BKCLContext_t* contexts, int ranks, const int* devices) {
  int outer = 0;
  xpu_current_device(&outer);
  if (!contexts || ranks < 1) return BKCL_INVALID_ARGUMENT;
  BKCLUniqueId id;
  BKCLResult_t result = bkcl_get_unique_id(&id);
  bkcl_group_start();
  for (int rank = 0; rank < ranks && result == BKCL_SUCCESS; ++rank) {
    const bool exists = xpu_set_device(devices ? devices[rank] : rank) == 0;
    result = exists ? bkcl_init_rank(contexts + rank, rank, ranks, &id) : BKCL_INVALID_ARGUMENT;
  }
  xpu_set_device(outer);
  return end_group_after(result);
}

// The struct is kept, so that a later use of it is a finding and not a stray read.
BKCLResult_t bkcl_destroy_context(BKCLContext_t context) {
  return result_in(ask_bkcl("bkcl_destroy_context", context ? context->handle : 0));
}

BKCLResult_t bkcl_group_start() { return result_in(ask_bkcl("bkcl_group_start")); }

BKCLResult_t bkcl_group_end() {
  std::fflush(stdout);  // a program whose ranks would hang is killed here
  const long process = getpid(), thread = syscall(SYS_gettid);
  xpusim::Reply reply = ask_bkcl("bkcl_group_end", process, thread);
  for (int pause = 50; reply.value; pause = std::min(2 * pause, kLongestPauseMicroseconds)) {
    usleep(pause);
    reply = ask_bkcl("bkcl_poll", process, thread);
  }
  return result_in(reply);
}

BKCLResult_t bkcl_all_reduce(BKCLContext_t context, const void* source, void* destination,
                             size_t count, BKCLDataType type, BKCLOp op, XPUStream stream) {
  return call("bkcl_all_reduce", context, source, destination, count, type, op, stream);
}

BKCLResult_t bkcl_all_gather(BKCLContext_t context, const void* source, size_t count,
                             void* destination, BKCLDataType type, XPUStream stream) {
  return call("bkcl_all_gather", context, source, destination, count, type, 0, stream);
}

BKCLResult_t bkcl_reduce_scatter(BKCLContext_t context, const void* source, void* destination,
                                 size_t count, BKCLDataType type, BKCLOp op, XPUStream stream) {
  return call("bkcl_reduce_scatter", context, source, destination, count, type, op, stream);
}

BKCLResult_t bkcl_all_to_all(BKCLContext_t context, const void* source, size_t count,
                             void* destination, BKCLDataType type, XPUStream stream) {
  return call("bkcl_all_to_all", context, source, destination, count, type, 0, stream);
}

BKCLResult_t bkcl_broadcast(BKCLContext_t context, const void* source, void* destination,
                            size_t count, BKCLDataType type, int root, XPUStream stream) {
  return call("bkcl_broadcast", context, source, destination, count, type, root, stream);
}

BKCLResult_t bkcl_send(BKCLContext_t context, const void* source, size_t count, int peer,
                       BKCLDataType type, XPUStream stream) {
  return call("bkcl_send", context, source, nullptr, count, type, peer, stream);
}

BKCLResult_t bkcl_recv(BKCLContext_t context, void* destination, size_t count, int peer,
                       BKCLDataType type, XPUStream stream) {
  return call("bkcl_recv", context, nullptr, destination, count, type, peer, stream);
}
