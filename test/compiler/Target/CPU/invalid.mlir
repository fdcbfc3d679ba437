// RUN: fusestep-opt %s -optim-lower-to-cpu -verify-diagnostics

// expected-error @below {{run -optim-schedule first}}
optim.plan @p {
  %param = optim.buffer "param" param : f32 per element
  %p = optim.load %param : f32
}
