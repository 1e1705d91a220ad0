// The macros of glog that kernels use. They print to standard error, and VLOG follows $GLOG_v.
#pragma once

#include <cstdlib>
#include <iostream>
#include <sstream>

namespace xpusim::logging {

enum Severity { kINFO, kWARNING, kERROR, kFATAL };

class Line {
 public:
  Line(const char* file, int line, Severity severity) : severity_(severity) {
    text_ << "IWEF"[severity] << ' ' << file << ':' << line << "] ";
  }
  ~Line() {
    std::cerr << text_.str() << std::endl;
    if (severity_ == kFATAL) std::abort();
  }
  std::ostream& stream() { return text_; }

 private:
  Severity severity_;
  std::ostringstream text_;
};

// Its operator binds more loosely than << and more tightly than ?:.
struct Discard {
  void operator&(std::ostream&) const {}
};

inline int verbosity() {
  const char* given = std::getenv("GLOG_v");
  return given ? std::atoi(given) : 0;
}

}  // namespace xpusim::logging

#define LOG(severity) ::xpusim::logging::Line(__FILE__, __LINE__, ::xpusim::logging::k##severity).stream()
#define LOG_IF(severity, condition) !(condition) ? (void)0 : ::xpusim::logging::Discard() & LOG(severity)
#define LOG_FIRST_N(severity, n) LOG_IF(severity, ([] { static long count = 0; return ++count; }() <= (n)))
#define LOG_EVERY_N(severity, n) LOG_IF(severity, ([] { static long count = 0; return count++; }() % (n) == 0))
#define DLOG(severity) LOG(severity)
#define VLOG_IS_ON(level) (::xpusim::logging::verbosity() >= (level))
#define VLOG(level) LOG_IF(INFO, VLOG_IS_ON(level))
#define VLOG_IF(level, condition) LOG_IF(INFO, VLOG_IS_ON(level) && (condition))
#define CHECK(condition) LOG_IF(FATAL, !(condition)) << "Check failed: " #condition " "
#define CHECK_EQ(a, b) CHECK((a) == (b))
#define CHECK_NE(a, b) CHECK((a) != (b))
#define CHECK_LT(a, b) CHECK((a) < (b))
#define CHECK_LE(a, b) CHECK((a) <= (b))
#define CHECK_GT(a, b) CHECK((a) > (b))
#define CHECK_GE(a, b) CHECK((a) >= (b))
#define DCHECK(condition) CHECK(condition)
