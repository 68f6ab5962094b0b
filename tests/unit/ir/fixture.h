// What the tests of the IR share: a graph to build in, seeded random numbers, and a naive interpreter.
#pragma once

#include "ir/graph.h"

// Each test is a process of its own.
extern tx_context ir_context;
extern tx_graph *ir_graph;
void ir_begin(void);
void ir_end(void);

// The message that body(argument) fails with, which must have this status.
const char *ir_failure(tx_status status, void (*body)(void *), void *argument);

void ir_seed(uint64_t seed);
uint64_t ir_random(void);
int64_t ir_between(int64_t low, int64_t high);
#define IR_ONE_OF(array) ((array)[ir_between(0, TX_COUNT(array) - 1)])

tx_expr ir_number(int64_t value);
tx_expr ir_index(int64_t extent);
tx_expr ir_bounded_size(const char *name, int64_t bound);
tx_stage *ir_parameter(tx_parameter_kind kind, const char *name, tx_dtype type, int rank,
                       const tx_expr *shape);
#define IR_LIST(...) ((tx_expr[]){__VA_ARGS__})
#define IR_INPUT(name, type, ...) \
  ir_parameter(TX_PARAMETER_INPUT, name, type, TX_COUNT(IR_LIST(__VA_ARGS__)), IR_LIST(__VA_ARGS__))
#define IR_READ(stage, ...) tx_read(ir_graph, stage, IR_LIST(__VA_ARGS__))
#define IR_OP(op, ...) tx_apply(ir_graph, TX_OP_##op, IR_LIST(__VA_ARGS__))
void ir_result(const char *name, tx_stage *stage, int state);

// One position of a domain, and the values of the stages by id.
typedef struct {
  const int64_t *indices, *sizes;
  tx_scalar *const *stages;
} ir_point;

// By recursion, one element at a time.
tx_scalar ir_value(tx_expr node, const ir_point *point);
// The row-major offset of an element, or -1.
int64_t ir_offset(const tx_stage *stage, const tx_expr *subscripts, const ir_point *point);
