" Syntax colouring for .tx tensor programs.
if exists("b:current_syntax")
  finish
endif

syntax keyword txKeyword size type input weights state output def return import if else for while in and or not
syntax match txKeyword "\<scan\>\ze\s\+\h"
syntax match txKeyword "\<mesh\>\ze\s\+\h"
syntax keyword txRefused as
syntax keyword txType bool i8 i16 i32 i64 u8 u16 u32 u64 f8e4m3 f8e5m2 f16 bf16 f32 f64
syntax keyword txConstant inf nan pi true false

" Values and functions have separate name spaces, so a built-in is one only before its bracket.
syntax match txBuiltin "\<\%(sum\|prod\|mean\|max\|min\|any\|all\|argmax\|argmin\|cumsum\)\ze\s*\["
syntax match txBuiltin "\<\%(cumprod\|cummax\|cummin\|sort\|argsort\)\ze\s*\["
syntax match txBuiltin "\]\s*\zs\%(max\|min\)\ze="
syntax match txBuiltin "\<\%(where\|min\|max\|abs\|sign\|floor\|ceil\|round\|trunc\|sqrt\|rsqrt\)\ze\s*("
syntax match txBuiltin "\<\%(exp\|exp2\|expm1\|log\|log2\|log1p\|sin\|cos\|tan\|asin\|acos\|atan\)\ze\s*("
syntax match txBuiltin "\<\%(atan2\|sinh\|cosh\|tanh\|erf\|isnan\|isinf\|cast\|dim\|reshape\|zeros\|concat\|stack\)\ze\s*("
syntax match txBuiltin "\<\%(log10\|hypot\|asinh\|acosh\|atanh\|erfc\|lgamma\|bitcast\)\ze\s*("
syntax match txBuiltin "\<\%(grad\|stop_grad\|shard\|relu\|clamp\|sigmoid\|silu\|softplus\|gelu\)\ze\s*("
syntax match txBuiltin "\<\%(gelu_tanh\|transpose\|softmax\|log_softmax\|logsumexp\)\ze\s*("
syntax match txBuiltin "\<\%(layer_norm\|rms_norm\|uniform\|normal\|dropout\|topk\|median\|quantile\|each\|total\|rank\)\ze\s*("
syntax match txBuiltin "\<\%(require\|has\|setting\|string\|unused\)\ze\s*("

syntax match txNumber "\%(\<\d[0-9_]*\%(\.[0-9_]*\)\=\|\.\d[0-9_]*\)\%([eE][-+]\=\d[0-9_]*\)\="
syntax match txNumber "\<0[xX]\x[0-9a-fA-F_]*"
" Any word may follow a dot, as in model.output.weight.
syntax match txMember "\.\s*\h\w*"
syntax match txString +"[^"]*"+
syntax match txComment "#.*" contains=@Spell

highlight default link txKeyword Keyword
highlight default link txRefused Error
highlight default link txType Type
highlight default link txConstant Constant
highlight default link txBuiltin Function
highlight default link txNumber Number
highlight default link txString String
highlight default link txComment Comment

let b:current_syntax = "tx"
