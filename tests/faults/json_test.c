// The padding that makes Jansson safe must not change what counts as JSON.
#include "runtime/files/json.h"
#include "tests/support/context.h"
#include <criterion/criterion.h>
#include <string.h>

TestSuite(faults_json, .fini = test_release);

Test(faults_json, only_one_whole_object_or_array_is_taken) {
  static const struct {
    const char *text, *problem;
  } cases[] = {
      {" {\"a\": [1, 2.5, \"\\\"]\"]}  ", NULL},
      {"[]", NULL},
      {"", "do not match"},
      {"{\"a\": ", "do not match"},
      {"[1", "do not match"},
      {"\"a", "do not match"},
      {"1", "not one object"},
      {"{}, {}", "not one object"},
      {"{} x", "near 'x'"},
      {"{}]", "do not match"},
      {"{\"a\": 1, \"a\": 2}", "duplicate"},
  };
  for (int k = 0; k < TX_COUNT(cases); k++) {
    const char *problem = "";
    const bool taken = tx_json_parse(&test_context, cases[k].text, strlen(cases[k].text), &problem) != NULL;
    cr_expect(cases[k].problem ? !taken && strstr(problem, cases[k].problem) : taken, "%s: %s", cases[k].text,
              problem);
  }
}
