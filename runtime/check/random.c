// Random tensors. Each piece has a SplitMix64 stream of its own, so threads do not change the values. Normal
// numbers come from Marsaglia and Tsang's ziggurat, which nearly always takes one draw and one
// multiplication.
#include "runtime/check/tensor.h"

enum { LAYERS = 256 };

// Where the tail begins, and the area of each layer, for this many layers under exp(-x^2 / 2).
static const double tail_start = 3.6541528853610088, layer_area = 4.92867323399e-3;

typedef struct {
  const tx_tensor *tensor;
  uint64_t key;
  tx_interval range;
  bool ascends;              // each integer comes from its own share of the range
  double widths[LAYERS + 1]; // from the base up to zero
} filling;

static uint64_t scramble(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

static uint64_t draw(uint64_t *stream) { return scramble(*stream += 0x9e3779b97f4a7c15); }

// Above 0, and up to 1.
static double uniform(uint64_t *stream) { return (double)((draw(stream) >> 11) + 1) * 0x1p-53; }

static double density(double x) { return exp(-x * x / 2); }

static void stack_layers(double *widths) {
  widths[0] = layer_area / density(tail_start);
  widths[1] = tail_start;
  for (int k = 2; k < LAYERS; k++)
    widths[k] = sqrt(-2 * log(layer_area / widths[k - 1] + density(widths[k - 1])));
  widths[LAYERS] = 0;
}

static double from_tail(uint64_t *stream) {
  for (;;) {
    double beyond = -log(uniform(stream)) / tail_start;
    if (-2 * log(uniform(stream)) > beyond * beyond)
      return tail_start + beyond;
  }
}

static double normal(const double *widths, uint64_t *stream) {
  for (;;) {
    uint64_t bits = draw(stream), layer = bits % LAYERS;
    double x = (double)((int64_t)bits >> 11) * 0x1p-52 * widths[layer];
    if (fabs(x) < widths[layer + 1])
      return x;
    if (layer == 0)
      return copysign(from_tail(stream), x);
    double floor = density(widths[layer]), ceiling = density(widths[layer + 1]);
    if (floor + uniform(stream) * (ceiling - floor) < density(x))
      return x;
  }
}

static void fill_piece(void *state, int share, size_t first, size_t count) {
  (void)share;
  const filling *job = state;
  tx_dtype type = job->tensor->type;
  char *data = (char *)job->tensor->data + first * (size_t)tx_type_bytes(type);
  uint64_t stream = scramble(job->key + first);
  if (tx_is_float(type)) {
    double reals[TX_RUN];
    for (size_t at = 0; at < count; at++)
      reals[at] = normal(job->widths, &stream);
    tx_store_reals(type, data, count, reals);
    return;
  }
  uint64_t choices = (uint64_t)(job->range.high - job->range.low) + 1;
  for (size_t at = 0; at < count; at++) {
    int64_t step = (int64_t)((unsigned __int128)draw(&stream) * choices >> 64);
    if (job->ascends)
      step = (int64_t)(((unsigned __int128)(first + at) * choices + (uint64_t)step) /
                       tx_tensor_elements(job->tensor));
    tx_store_scalar(type, data, at, (tx_scalar){.integer = job->range.low + step});
  }
}

void tx_fill_random(const tx_tensor *tensor, uint64_t seed, tx_interval range, bool ascends) {
  filling job = {.tensor = tensor, .key = draw(&seed), .range = range, .ascends = ascends};
  for (const char *letter = tensor->name; *letter; letter++)
    job.key = scramble(job.key + (unsigned char)*letter);
  stack_layers(job.widths);
  tx_for_pieces(tx_tensor_elements(tensor), fill_piece, &job);
}
