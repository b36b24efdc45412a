// Evaluates each line of a file as a formula of x and y, on a square grid from LOW to HIGH.
// ExprTk compiles a formula to a tree of objects with a virtual `value`.
// Usage: exprtk.wasm FORMULAS LOW HIGH STEPS
#include <cstdio>
#include <cstdlib>

#define exprtk_disable_rtl_io_file
#include "exprtk.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier): WASI's C++ library lacks these.
extern "C" {
void *__cxa_allocate_exception(size_t) noexcept { std::abort(); }
void __cxa_throw(void *, void *, void *) { std::abort(); }
}
// NOLINTEND(bugprone-reserved-identifier)

// NOLINTNEXTLINE(bugprone-exception-escape): a throw traps.
int main(int argc, char **argv) {
  std::FILE *formulas = argc > 4 ? std::fopen(argv[1], "r") : nullptr;
  if (!formulas) {
    std::fputs("usage: exprtk.wasm FORMULAS LOW HIGH STEPS\n", stderr);
    return 2;
  }
  const double low = std::strtod(argv[2], nullptr);
  const double high = std::strtod(argv[3], nullptr);
  const double step = (high - low) / std::strtod(argv[4], nullptr);

  double x = 0;
  double y = 0;
  exprtk::symbol_table<double> symbols;
  symbols.add_variable("x", x);
  symbols.add_variable("y", y);
  symbols.add_constants();
  exprtk::parser<double> parser;

  char line[4096];
  while (std::fgets(line, sizeof line, formulas)) {
    exprtk::expression<double> formula;
    formula.register_symbol_table(symbols);
    if (!parser.compile(line, formula)) {
      std::fprintf(stderr, "%s\n", parser.error().c_str());
      return 1;
    }
    double sum = 0;
    for (x = low; x < high; x += step) {
      for (y = low; y < high; y += step) {
        sum += formula.value();
      }
    }
    std::printf("%.9g\n", sum);
  }
}
