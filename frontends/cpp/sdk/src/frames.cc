// Finding where the program is, and telling the simulator where it crashed.
#include "frames.h"

#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <ucontext.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "xpusim/message.h"

namespace xpusim {
namespace {

constexpr int kCrashes[] = {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL};
int crash_pipe = -1;
char executable[PATH_MAX];

// It writes a line of the signal, the address and whether that was written, and one for each frame.
void on_crash(int signal, siginfo_t* info, void* saved) {
  const mcontext_t& state = static_cast<ucontext_t*>(saved)->uc_mcontext;
#if defined(__x86_64__)
  const uintptr_t instruction = state.gregs[REG_RIP];
  const int writes = (state.gregs[REG_ERR] & 2) != 0;
#else
  const uintptr_t instruction = state.pc;
  const int writes = -1;
#endif
  const uintptr_t address = info->si_code > 0 ? number(info->si_addr) : UINTPTR_MAX;
  dprintf(crash_pipe, "%d %lu %d\n", signal, address, writes);
  void* frames[kMaxFrames];
  for (int i = 0, depth = backtrace(frames, kMaxFrames); i < depth; ++i) {
    // Each frame but the one that crashed is an address to return to, just past its call.
    const Place place = place_of(static_cast<char*>(frames[i]) - (number(frames[i]) != instruction));
    dprintf(crash_pipe, "%lu %s\n", place.offset, place.module);
  }
  dprintf(crash_pipe, "\n");
  std::fflush(stdout);
  raise(signal);  // the handler was for one time only
}

}  // namespace

Place place_of(const void* instruction) {
  Dl_info found, own;
  link_map* module = nullptr;
  if (!dladdr1(instruction, &found, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP) ||
      (dladdr(&crash_pipe, &own) && own.dli_fbase == found.dli_fbase)) {
    return {"", 0};
  }
  return {*module->l_name ? module->l_name : executable, number(instruction) - module->l_addr};
}

void watch_for_crashes() {
  const char* pipe = std::getenv("XPUSIM_CRASHES");
  if (!pipe || readlink("/proc/self/exe", executable, sizeof executable - 1) < 0) return;
  crash_pipe = std::atoi(pipe);
  static char stack[1 << 17];  // the crash may be an overflow of the usual one
  const stack_t spare{stack, 0, sizeof stack};
  sigaltstack(&spare, nullptr);
  struct sigaction action = {};
  action.sa_sigaction = on_crash;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND;
  for (int signal : kCrashes) sigaction(signal, &action, nullptr);
}

}  // namespace xpusim
