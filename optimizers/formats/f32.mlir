// Single precision: state is stored as it is computed.
optim.format @f32 : f32
