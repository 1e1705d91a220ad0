// What the child's Python calls, once Paddle has been imported.
#include "registry.h"

// It returns whether there are custom operators.
extern "C" int xpusim_start(bool for_script) {
  using namespace xpusim::bridge;
  bool has_custom_operators = false;
  try {
    plug_in_card();
    announce_kernels(for_script);
    has_custom_operators = announce_custom_operators();
  } catch (const std::exception& error) {
    xpusim::ask("paddle_cannot_start", std::string(error.what()));
  }
  xpusim::ask("paddle_started");
  if (!for_script) take_orders();
  return has_custom_operators;
}
