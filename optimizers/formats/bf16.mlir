// bfloat16, rounded to nearest: the range of f32 with 8 significant bits.
optim.format @bf16 : bf16
