// What counts as JSON, and what a lack of memory must not be taken for.
#include "runtime/formats/json.h"
#include "tests/support/context.h"
#include <criterion/criterion.h>
#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

TestSuite(faults_json, .fini = test_release);

Test(faults_json, only_one_whole_object_or_array_is_taken) {
  static const struct {
    const char *text, *problem;
  } cases[] = {
      {" {\"a\": [1, 2.5, \"\\\"]\"]}  ", NULL},
      {"[]", NULL},
      {"", "near end of file"},
      {"{\"a\": ", "near end of file"},
      {"[1", "near end of file"},
      {"\"a", "premature end"},
      {"1", "'[' or '{' expected"},
      {"{}, {}", "end of file expected"},
      {"{}\n x", "line 2: end of file expected near 'x'"},
      {"{}]", "end of file expected"},
      {"{\"a\": 1, \"a\": 2}", "duplicate"},
  };
  for (int k = 0; k < TX_COUNT(cases); k++) {
    const char *problem = "";
    const bool taken = tx_json_parse(&test_context, cases[k].text, strlen(cases[k].text), &problem) != NULL;
    cr_expect(cases[k].problem ? !taken && strstr(problem, cases[k].problem) : taken, "%s: %s", cases[k].text,
              problem);
  }
}

// As glibc's does when the heap cannot grow, and it maps memory instead.
static void *allocate_and_set_errno(size_t bytes) {
  void *memory = malloc(bytes);
  errno = ENOMEM;
  return memory;
}

Test(faults_json, an_allocation_that_succeeds_is_no_shortage) {
  json_set_alloc_funcs(allocate_and_set_errno, free);
  const char *problem = "", text[] = "[\"longer than the first buffer for tokens\"]";
  const json_t *value = tx_json_parse(&test_context, text, strlen(text), &problem);
  cr_assert_str_eq(json_string_value(json_array_get(value, 0)), "longer than the first buffer for tokens");
}
