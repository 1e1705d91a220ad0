// The socket to the simulator, and the requests that go over it.
#include "xpusim/message.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <unordered_map>

#include "frames.h"

namespace xpusim {
namespace {

constexpr int kProtocol = 1;
constexpr size_t kPieceBytes = 1 << 20;
// Waking a process that sleeps takes longer than most replies do.
constexpr int kPolls = 400;

struct Connection {
  int socket = -1;
  bool is_forked = false;
  uintptr_t base = 0, bytes = 0;
  std::mutex turn;
  std::string line;
  // The thread that made the last request.
  pid_t thread = getpid();
  // The number of each call chain that has been described.
  std::unordered_map<std::string, size_t> chains;
};

// It is never destroyed, since a program's static objects may free their memory as it exits.
Connection& connection() {
  static Connection* const one = new Connection;
  return *one;
}

[[noreturn]] void give_up(const char* why) {
  std::fprintf(stderr, "error: %s\n", why);
  std::fflush(nullptr);
  _exit(2);
}

void write_all(const char* data, size_t bytes) {
  while (bytes) {
    ssize_t count = send(connection().socket, data, bytes, MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) give_up("xpusim has gone away.");
    data += count, bytes -= count;
  }
}

void read_all(char* data, size_t bytes) {
  for (int tries = 0; bytes; ++tries) {
    ssize_t count = recv(connection().socket, data, bytes, tries < kPolls ? MSG_DONTWAIT : 0);
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) {
      sched_yield();  // the simulator may be waiting for this very core
      continue;
    }
    if (count <= 0) give_up("xpusim has gone away.");
    data += count, bytes -= count;
  }
}

// The program's memory is touched here and not by the kernel, so a bad pointer crashes as usual.
void transfer(const char* upload, char* download, size_t bytes) {
  std::string piece(std::min(bytes, kPieceBytes), '\0');
  for (size_t done = 0; done < bytes; done += piece.size()) {
    piece.resize(std::min(bytes - done, kPieceBytes));
    if (upload) {
      std::memcpy(&piece[0], upload + done, piece.size());
      write_all(piece.data(), piece.size());
    } else {
      read_all(&piece[0], piece.size());
      std::memcpy(download + done, piece.data(), piece.size());
    }
  }
}

template <typename T>
void append_number(T value) {
  char digits[24];
  connection().line.append(digits, std::to_chars(digits, digits + sizeof digits, value).ptr) += ',';
}

// Device addresses lie in a range that is mapped with no access, so touching one faults.
void reserve_addresses(Connection& c) {
  for (c.bytes = uintptr_t{1} << 46; c.bytes >> 30; c.bytes /= 2) {
    void* base = mmap(nullptr, c.bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base != MAP_FAILED) {
      c.base = number(base);
      return;
    }
  }
  give_up("There is no room for the device's addresses; raise the limit that `ulimit -v` shows.");
}

// Any thread but the first says when it ends, as another may be waiting to join it.
thread_local struct Thread {
  const pid_t id = syscall(SYS_gettid);
  ~Thread() {
    if (id != getpid() && connection().socket >= 0 && !connection().is_forked) ask("thread_exit");
  }
} this_thread;

__attribute__((constructor)) void connect() {
  const char *socket = std::getenv("XPUSIM_SOCKET"), *parent = std::getenv("XPUSIM_PID");
  if (!socket || !parent) return;
  Connection& c = connection();
  c.socket = std::atoi(socket);
  pthread_atfork(nullptr, nullptr, [] { connection().is_forked = true; });
  if (lockf(c.socket, F_TLOCK, 0) && (errno == EAGAIN || errno == EACCES)) {
    give_up("Another program is using the virtual XPU; run them one after the other.");
  }
  if (getppid() == std::atoi(parent)) prctl(PR_SET_PDEATHSIG, SIGKILL);
  reserve_addresses(c);
  watch_for_crashes();
  ask("hello", kProtocol, c.base, c.bytes);
}

}  // namespace

bool is_on_device(const void* address) {
  return number(address) - connection().base < connection().bytes;
}

Message::Message(const char* name) {
  Connection& c = connection();
  if (c.socket < 0) give_up("This program uses xpusim's virtual XPU; run it as `xpusim exec PROGRAM`.");
  if (c.is_forked) give_up("A forked process cannot use its parent's XPU.");
  void* frames[kMaxFrames];
  const int depth = backtrace(frames, kMaxFrames);
  const pid_t thread = this_thread.id;
  c.turn.lock();
  c.line.clear();
  if (c.thread != thread) {
    c.thread = thread;
    c.line = "[\"thread\"," + std::to_string(c.thread) + "," + std::to_string(getpid()) + "]\n";
  }
  c.line += "[";
  text(name);
  auto [chain, is_new] = c.chains.try_emplace(
      std::string(reinterpret_cast<char*>(frames), depth * sizeof(void*)), c.chains.size());
  if (is_new) open_list();
  natural(chain->second);
  if (is_new) {
    for (int i = 0; i < depth; ++i) {
      const Place place = place_of(static_cast<char*>(frames[i]) - 1);
      text(place.module), natural(place.offset);
    }
    close_list();
  }
}

void Message::integer(int64_t value) { append_number(value); }

void Message::natural(uint64_t value) { append_number(value); }

void Message::real(double value) {
  std::string& line = connection().line;
  if (!std::isfinite(value)) {
    line += std::isnan(value) ? "NaN," : value > 0 ? "Infinity," : "-Infinity,";
    return;
  }
  char digits[32];
  line.append(digits, std::to_chars(digits, digits + sizeof digits, value, std::chars_format::scientific).ptr) += ',';
}

void Message::boolean(bool value) { connection().line += value ? "true," : "false,"; }

void Message::text(const char* value) {
  std::string& line = connection().line;
  line += '"';
  for (; *value; ++value) {
    if (static_cast<unsigned char>(*value) < ' ' || *value == '"' || *value == '\\') {
      char escape[8];
      line.append(escape, std::snprintf(escape, sizeof escape, "\\u%04x", *value));
    } else {
      line += *value;
    }
  }
  line += "\",";
}

void Message::pointer(const void* address, const char* type) {
  open_list(), natural(number(address)), text(type), close_list();
}

void Message::integers(const int64_t* values, size_t count) {
  open_list();
  std::for_each(values, values + count, append_number<int64_t>);
  close_list();
}

void Message::open_list() { connection().line += '['; }

void Message::close_list() {
  std::string& line = connection().line;
  if (line.back() == ',') line.pop_back();
  line += "],";
}

Reply Message::send(const void* upload, void* download, size_t bytes) {
  Connection& c = connection();
  std::lock_guard<std::mutex> turn(c.turn, std::adopt_lock);
  close_list();
  c.line.back() = '\n';
  write_all(c.line.data(), c.line.size());
  Reply reply;
  read_all(reinterpret_cast<char*>(&reply), sizeof reply);
  if ((upload || download) && reply.value == 1) {
    transfer(static_cast<const char*>(upload), static_cast<char*>(download), bytes);
    if (upload) read_all(reinterpret_cast<char*>(&reply), sizeof reply);
  }
  return reply;
}

}  // namespace xpusim
