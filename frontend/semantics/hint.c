#include "frontend/semantics/hint.h"
#include "base/writer.h"
#include <string.h>

static const struct {
  const char *names, *spelling;
} spellings[] = {
    {"absolute fabs", "abs(x)"},
    {"arccos", "acos(x)"},
    {"arcsin", "asin(x)"},
    {"arctan", "atan(x)"},
    {"arctan2", "atan2(x, z)"},
    {"arccosh", "acosh(x)"},
    {"arcsinh", "asinh(x)"},
    {"arctanh", "atanh(x)"},
    {"around rint", "round(x)"},
    {"clip", "clamp(x, 0, 1)"},
    {"div divide", "x / z"},
    {"mod remainder", "x % z"},
    {"pow power", "x ** z"},
    {"square", "x * x"},
    {"maximum", "max(x, z)"},
    {"minimum", "min(x, z)"},
    {"fmax", "where(isnan(x) or z > x, z, x)"},
    {"fmin", "where(isnan(x) or z < x, z, x)"},
    {"isfinite", "abs(x) < inf"},
    {"isneginf", "x == -inf"},
    {"isposinf", "x == inf"},
    {"ln", "log(x)"},
    {"gammaln loggamma", "lgamma(x)"},
    {"logaddexp", "max(x, z) + softplus(-abs(x - z))"},
    {"logit", "log(x) - log1p(-x)"},
    {"xlogy", "where(x == 0, 0, x * log(z))"},
    {"ldexp", "x * exp2(z)"},
    {"sinc", "where(x == 0, 1, sin(pi * x) / (pi * x))"},
    {"lerp mix", "x + 0.5 * (z - x)"},
    {"expit", "sigmoid(x)"},
    {"logsigmoid log_sigmoid", "-softplus(-x)"},
    {"hardsigmoid", "clamp(x / 6 + 0.5, 0, 1)"},
    {"swish", "silu(x)"},
    {"mish", "x * tanh(softplus(x))"},
    {"relu6", "clamp(x, 0, 6)"},
    {"leaky_relu prelu", "where(x > 0, x, 0.01 * x)"},
    {"elu celu", "where(x > 0, x, expm1(x))"},
    {"selu", "1.0507009873554805 * where(x > 0, x, 1.6732632423543772 * expm1(x))"},
    {"softmin", "softmax(-x)"},
    {"amax", "max[i](x[i])"},
    {"amin", "min[i](x[i])"},
    {"average avg", "mean[i](x[i])"},
    {"var", "mean[i]((x[i] - mean[j](x[j])) ** 2)"},
    {"std", "sqrt(mean[i]((x[i] - mean[j](x[j])) ** 2))"},
    {"norm", "sqrt(sum[i](x[i] ** 2))"},
    {"normalize", "x / max(sqrt(sum[i](x[i] ** 2)), 1e-12)"},
    {"dot matmul mm bmm", "x @ z"},
    {"einsum outer", "y[i, j] = x[i] * z[j]"},
    {"cat concatenate", "concat(x, z)"},
    {"pad", "y[i < dim(x, 0) + 2] = x[i - 1] ?? 0"},
    {"arange range", "y[i < 10] = i"},
    {"ones", "y[i < 10] = 1.0"},
    {"len shape", "dim(x, 0)"},
    {"ndim", "rank(x)"},
    {"flatten view", "reshape(x, -1)"},
    {"isin", "y[i] = any[j](x[i] == z[j])"},
    {"msort sorted", "y[i] = sort[i](x[i])"},
    {"kthvalue", "s[i] = sort[i](x[i]); y = s[2]"},
    {"percentile", "quantile(x, 90 / 100)"},
    {"bit_cast reinterpret", "bitcast(x, u64(0))"},
    {"detach", "stop_grad(x)"},
    {"rand", "uniform(x, 0)"},
    {"randn", "normal(x, 0)"},
    {"half float16", "f16(x)"},
    {"bfloat16", "bf16(x)"},
    {"float float32", "f32(x)"},
    {"double float64", "f64(x)"},
    {"short", "i16(x)"},
    {"int", "i32(x)"},
    {"long", "i64(x)"},
};

// These are spelled much like something that is there, and have no short spelling.
static const char LACKING[] =
    "argwhere cdist cov cross dropout1d dropout2d dropout3d erfcx frexp gamma glu i0 i1 isqrt "
    "logcumsumexp nanmedian rrelu xlog1py";

static bool is_listed(tx_context *context, const char *name, const char *names) {
  return strstr(tx_format(context, " %s ", names), tx_format(context, " %s ", name));
}

const char *tx_function_hint(tx_context *context, const tx_speller *speller, const char *otherwise) {
  for (int k = 0; k < TX_COUNT(spellings); k++)
    if (is_listed(context, speller->wanted, spellings[k].names))
      return tx_format(context, "write it as in `%s`", spellings[k].spelling);
  if (is_listed(context, speller->wanted, LACKING))
    return "the language lacks it, so define it with `def`";
  return tx_spelling_hint(context, speller, otherwise);
}

// Breadth first, so that the likeliest come first and the earlier layers are left out.
static tx_stages nearest_members(const tx_lowering *l, const tx_value *values, int count) {
  enum { MOST_LISTED = 6 };
  tx_stages queue = {0}, members = {0};
  for (int k = count - 1; k >= 0; k--) {
    tx_exprs reads = tx_find_nodes(l->graph, values[k].expr, TX_OP_READ);
    TX_EACH (read, reads)
      TX_PUSH(l->context, queue, (*read)->stage);
  }
  tx_map seen = {0};
  for (int k = 0; k < queue.count && members.count < MOST_LISTED; k++) {
    tx_stage *stage = queue.items[k];
    if (tx_map_get(&seen, stage))
      continue;
    tx_map_put(l->context, &seen, stage, stage);
    if (stage->kind == TX_STAGE_PARAMETER && l->graph->parameters.items[stage->parameter].group)
      TX_PUSH(l->context, members, stage);
    tx_stages inputs = tx_stage_inputs(l->graph, stage);
    TX_EACH (input, inputs)
      TX_PUSH(l->context, queue, *input);
  }
  return members;
}

const char *tx_shape_hint(const tx_lowering *l, const char *hint, const tx_value *values, int count) {
  tx_stages members = nearest_members(l, values, count);
  if (members.count == 0)
    return hint;
  tx_writer text = {.context = l->context};
  tx_write(&text, "%s%sthis comes from the checkpoint's", hint ? hint : "", hint ? "\nhint: " : "");
  for (int k = 0; k < members.count; k++) {
    const tx_stage *stage = members.items[k];
    tx_write(&text, "%s `%s` %s", k ? "," : "", l->graph->parameters.items[stage->parameter].member,
             tx_shape_text(l, stage->shape, stage->rank));
  }
  return tx_written(&text);
}
