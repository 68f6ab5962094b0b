// A softmax over each row, on the GPU if there is one. Build with: cc embed.c -ltx
#include <stdio.h>
#include <string.h>
#include <tx.h>

int main(void) {
  const char *source = "input x: f32[M, N]\n"
                       "output y = softmax(x)";
  float x[2][3] = {{1, 2, 3}, {0, 0, 0}}, y[2][3];
  tx_program *program;
  int failed = tx_compile(source, strlen(source), NULL, &program) ||
               tx_bind(program, "x", TX_HOST, TX_F32, 2, (int64_t[]){2, 3}, x) || // sets M and N
               tx_run(program) || tx_fetch(program, "y", y, sizeof y);
  if (failed)
    fprintf(stderr, "%s\n", tx_message(program));
  else
    printf("%g %g %g on %s\n", y[0][0], y[0][1], y[0][2], tx_device(program));
  tx_free(program);
  return failed;
}
