// The loaded kernels, and the CPU kernels whose places they take.
#pragma once

#include <cstring>
#include <map>
#include <mutex>

#include "card.h"
#include "paddle/phi/core/kernel_registry.h"

namespace xpusim::bridge {

// One type of one kernel. A kernel of all types has UNDEFINED.
struct Registration {
  std::string name;
  phi::DataLayout layout;
  phi::DataType dtype;
  phi::KernelArgsDefFn body;
  Entry entry;
  std::string file;
  int line;
  // The simulator's number for the kernel, or 0 if it was not selected.
  int number = 0;
  phi::Kernel stand_in;
  std::vector<int> on_host;
  // The typed entry point of the CPU's kernel for each type.
  std::map<phi::DataType, void*> cpu;
};

inline bool is_input(const char* role) { return std::strstr(role, "input"); }
inline bool is_output(const char* role) { return std::strstr(role, "output"); }

std::deque<Registration>& registrations();
// Tell the simulator of each kernel. With `replace`, Paddle then calls them and not its own.
void announce_kernels(bool replace);
// It returns whether there are any.
bool announce_custom_operators();

// The card takes one call at a time, whichever of Paddle's threads makes it.
std::recursive_mutex& one_call();
// Whether kernels are given tensors that are already on the card.
inline bool is_driven = false;

// Make the calls that the simulator asks for, until it ends the process.
void take_orders();

// Report any part of an output that is not written.
void check_written(const Operand& output);

}  // namespace xpusim::bridge
