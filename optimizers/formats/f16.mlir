// IEEE half precision, rounded to nearest: 11 significant bits, from 6e-8 to 65504.
optim.format @f16 : f16
