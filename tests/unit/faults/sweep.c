#include "tests/unit/faults/sweep.h"

#include "tests/unit/faults/host.h"
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

tx_program *first, *second;

static struct fault {
  fault_kind kind;
  int point; // 0 for none
  bool lasting, struck;
  int passed, count_at_call; // points
} fault;

static jmp_buf given_up;

static int point_count(void) {
  return fault.kind == FAULT_OF_DEVICE ? tx_sim_call_count("*") : host_request_count();
}

static void plant(int nth) {
  if (fault.kind != FAULT_OF_DEVICE)
    host_refuse(nth, fault.lasting);
  else if (fault.lasting)
    tx_sim_fail_calls_from("*", nth, 0);
  else
    tx_sim_fail_call("*", nth, 0);
}

static const char *fault_text(void) {
  static const char *const kinds[] = {"the device", "the host", "a context"};
  return tx_format(&test_context, "a %s fault of %s at point %d", fault.lasting ? "lasting" : "passing",
                   kinds[fault.kind], fault.point);
}

void sweep_expect(bool holds, const char *claim, int line) {
  if (!holds)
    cr_assert_fail("line %d, with %s: %s", line, fault_text(), claim);
}

void sweep_begin_call(void) {
  fault.count_at_call = point_count();
  plant(fault.struck ? fault.lasting : TX_MAX(fault.point - fault.passed, 0));
  host_watch(true);
}

// Gives whether the call met the fault.
static bool withdraw(void) {
  host_watch(false);
  plant(0);
  const bool was_over = fault.struck && !fault.lasting;
  fault.passed += point_count() - fault.count_at_call;
  fault.struck = fault.point > 0 && fault.passed >= fault.point;
  return fault.struck && !was_over;
}

bool sweep_end_call(tx_status actual, tx_program *const *handle, tx_status expected, const char *part,
                    int line) {
  const bool struck = withdraw();
  const char *message = tx_message(*handle);
  if (actual == expected && strstr(message, part))
    return true;
  const bool of_device = fault.kind == FAULT_OF_DEVICE;
  if (!struck || actual != (of_device ? TX_ERROR_DEVICE : TX_ERROR_MEMORY) ||
      !strstr(message, of_device ? "error: " : "out of memory"))
    cr_assert_fail("line %d, with %s: status %d, \"%s\"", line, fault_text(), actual, message);
  if (fault.lasting)
    longjmp(given_up, 1);
  return false;
}

// A context that cannot be entered cannot be cleared, so here the device fails for good or not at all.
void sweep_free(tx_program **handle) {
  const bool exposed = fault.lasting || fault.kind != FAULT_OF_DEVICE;
  if (exposed)
    sweep_begin_call();
  host_watch(true);
  tx_free(*handle);
  host_watch(false);
  if (exposed)
    withdraw();
  *handle = NULL;
}

static void play(void (*scenario)(void), struct fault planned) {
  fault = planned;
  if (!setjmp(given_up))
    scenario();
  sweep_free(&first);
  sweep_free(&second);
}

static void play_and_count(void (*scenario)(void), struct fault planned) {
  const host_holdings before = host_held();
  play(scenario, planned);
  const host_holdings after = host_held();
  EXPECT(after.blocks == before.blocks);
  EXPECT(after.mappings == before.mappings);
  EXPECT(after.threads == before.threads);
  EXPECT(after.descriptors == before.descriptors);
  EXPECT(tx_sim_live_resources() == 0);
  EXPECT(!*tx_sim_last_complaint());
}

void sweep_warm_up(void (*scenario)(void)) { play(scenario, (struct fault){0}); }
void sweep_play(void (*scenario)(void)) { play_and_count(scenario, (struct fault){0}); }

void sweep(void (*scenario)(void), fault_kind kind, int most_points) {
  host_split_blocks(kind == FAULT_OF_CONTEXT);
  sweep_warm_up(scenario);
  play_and_count(scenario, (struct fault){.kind = kind, .lasting = true});
  const char *wish = getenv("TX_FAULTS");
  const bool all = wish && strcmp(wish, "all") == 0;
  const int sample = host_is_sanitized() ? most_points / 10 + 1 : most_points; // each takes far longer
  const int points = fault.passed, stride = all ? 1 : points / sample + 1;
  int strikes = 0;
  for (int point = 1; point <= points; point += stride) {
    play_and_count(scenario, (struct fault){.kind = kind, .point = point});
    strikes += fault.struck;
    play_and_count(scenario, (struct fault){.kind = kind, .point = point, .lasting = true});
  }
  sweep_play(scenario);
  cr_assert_gt(strikes, points / stride / 3, "of %d points", points);
  if (all)
    fprintf(stderr, "%s: %d points, %d struck\n", criterion_current_test->name, points, strikes);
}
