// Copies and backward programs through tx.h. tests/system/python/test_torch.py judges the gradients
// themselves.
#include "tests/unit/api/client.h"
#include <unistd.h>

TestSuite(api_backward, .fini = client_finish);

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static const char source[] = "size T <= 8, K = 2\ninput x: f32[T]\nweights w: f32[1]\ninput n: i32 = 0\n"
                             "x = K * x * x\noutput x\noutput z = x * w[0]\noutput m = n";
static const float ramp[] = {1, 2, 3}, ten[] = {10};

// These free the original, which the new program must not need.
static tx_status differentiate(const char *const *outputs, const char *const *inputs) {
  tx_program *forward = program;
  tx_status status = tx_differentiate(forward, outputs, inputs, &client_options, &program);
  tx_free(forward);
  return status;
}

static tx_status copy(void) {
  tx_program *original = program;
  tx_status status = tx_copy(original, &client_options, &program);
  tx_free(original);
  return status;
}

ON_BOTH_DEVICES(api_backward, gives_gradients_under_the_forward_definitions) {
  client_compile(source);
  OK(tx_define(program, "K", "3"));
  OK(differentiate(NAMES("x", "z"), NAMES("w", "x")));
  OK(copy());
  OK(client_bind("w", TX_HOST, ten, 1));
  for (int count = 3; count > 1; count--) {
    OK(client_bind("x", TX_HOST, ramp, count));
    OK(client_bind("x.grad", TX_HOST, (const float[]){1, 1, 1}, count));
    OK(client_bind("z.grad", TX_HOST, ramp, count));
    OK(tx_run(program));
    client_expect("x.grad", (const float[]){66, 252, 558}, count);
    client_expect("w.grad", FLOATS(count == 3 ? 108 : 27));
  }
}

Test(api_backward, a_copy_has_no_bindings) {
  client_compile("input x: f32[3]\noutput y = x");
  OK(client_bind("x", TX_HOST, ramp, 3));
  OK(copy());
  REFUSED(tx_run(program), TX_ERROR_USAGE, "`x` is not bound");
}

Test(api_backward, lists_and_checks_the_incoming_gradient) {
  client_compile("size T <= 8\ninput x: f32[N]\noutput y[i, t < T] = f16(x[i])");
  OK(differentiate(NAMES("y"), NAMES("x")));
  tx_info info = {.size = sizeof info};
  REFUSED(tx_input_info(program, 1, &info), TX_ERROR_PROGRAM, "`N` has no value");
  OK(client_bind("x", TX_HOST, ramp, 3));
  OK(tx_input_info(program, 1, &info));
  cr_expect_str_eq(info.name, "y.grad");
  cr_expect(info.dtype == TX_F16 && info.rank == 2 && info.shape[0] == 3 && info.bounded == 2);
  REFUSED(tx_run(program), TX_ERROR_USAGE, "`y.grad` is not bound");
  OK(client_bind("y.grad", TX_HOST, ramp, 3));
  REFUSED(tx_run(program), TX_ERROR_PROGRAM, "`y.grad` is given as [3], but `y` is [3, T]");
}

Test(api_backward, refuses_wrong_names) {
  const struct {
    const char *const *outputs, *const *inputs, *message;
  } cases[] = {{NAMES("w"), NAMES("x"), "no output `w`"},
               {NAMES("z"), NAMES("K"), "no input or weight `K`"},
               {NAMES("z"), NAMES("x.a"), "no input or weight `x.a`"},
               {NAMES("z"), NAMES("x", "x"), "listed twice"},
               {NULL, NAMES("x"), "at least one output"},
               {NAMES("z"), NAMES(NULL), "at least one input"}};
  for (int k = 0; k < TX_COUNT(cases); k++) {
    client_compile(source);
    REFUSED(differentiate(cases[k].outputs, cases[k].inputs), TX_ERROR_USAGE, cases[k].message);
  }
  REFUSED(copy(), TX_ERROR_USAGE, "was not compiled");
}

Test(api_backward, refuses_what_has_no_gradient) {
  client_compile(source);
  OK(differentiate(NAMES("m"), NAMES("x")));
  REFUSED(tx_prepare(program), TX_ERROR_PROGRAM, "`m` is i32");
  client_compile(source);
  OK(differentiate(NAMES("z"), NAMES("n")));
  REFUSED(tx_prepare(program), TX_ERROR_PROGRAM, "`n` is i32");
  client_compile("weights net.*\noutput y = net.a");
  OK(differentiate(NAMES("y"), NAMES("net.a.b")));
  OK(client_bind("net.a", TX_HOST, ramp, 3));
  REFUSED(tx_prepare(program), TX_ERROR_PROGRAM, "no tensor `net.a.b`");
  client_compile("input x: f32\nstate s: f32\noutput y = x * s");
  REFUSED(differentiate(NAMES("y"), NAMES("x")), TX_ERROR_PROGRAM, "`s` is a state");
}

Test(api_backward, is_neither_saved_nor_differentiated) {
  client_compile(source);
  OK(differentiate(NAMES("z"), NAMES("x")));
  REFUSED(tx_save(program, client_path("p.txp")), TX_ERROR_USAGE, "cannot be saved");
  cr_expect_neq(access(client_path("p.txp"), F_OK), 0);
  REFUSED(differentiate(NAMES("z"), NAMES("x")), TX_ERROR_USAGE, "has no backward program");
}
