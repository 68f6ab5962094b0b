#include <cstdio>
#include <string>
#include <tx.h>

int main() {
  const std::string source = "output y[i < 3] = f32(i * i)";
  float y[3] = {};
  tx_program *program = nullptr;
  bool failed = tx_compile(source.data(), source.size(), nullptr, &program) || tx_run(program) ||
                tx_fetch(program, "y", y, sizeof y);
  std::printf("%g %g %g %s\n", y[0], y[1], y[2], failed ? tx_message(program) : tx_version());
  tx_free(program);
  return failed;
}
