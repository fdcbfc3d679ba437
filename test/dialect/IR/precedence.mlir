// RUN: fusestep-opt %s | fusestep-opt | FileCheck %s

optim.func @f(%a, %b, %c) {
  // Parentheses that repeat the grammar go.
  // CHECK: optim.let %arg0 + %arg1 * %arg2{{$}}
  %0 = optim.let %a + (%b * %c)
  // CHECK: optim.let %arg0 - %arg1 - %arg2{{$}}
  %1 = optim.let (%a - %b) - %c
  // CHECK: optim.let %arg0 / %arg1 * %arg2{{$}}
  %2 = optim.let (%a / %b) * %c
  // CHECK: optim.let -%arg0 * -%arg1{{$}}
  %3 = optim.let (-%a) * (-%b)
  // CHECK: optim.let --%arg0{{$}}
  %4 = optim.let -(-%a)
  // CHECK: optim.let %arg0 + 1 < %arg1 * 2{{$}}
  %5 = optim.let (%a + 1) < (%b * 2)
  // CHECK: optim.let not %arg0 == %arg1{{$}}
  %6 = optim.let not (%a == %b)
  // CHECK: optim.let %arg0 or not %arg1 and %arg2{{$}}
  %7 = optim.let %a or ((not %b) and %c)
  // CHECK: optim.let sqrt(%arg0 + %arg1){{$}}
  %8 = optim.let sqrt(((%a + %b)))

  // Those that change the tree stay, even where real numbers would not care.
  // CHECK: optim.let %arg0 + (%arg1 + %arg2){{$}}
  %9 = optim.let %a + (%b + %c)
  // CHECK: optim.let %arg0 / (%arg1 * %arg2){{$}}
  %10 = optim.let %a / (%b * %c)
  // CHECK: optim.let (%arg0 + %arg1) * %arg2{{$}}
  %11 = optim.let (%a + %b) * %c
  // CHECK: optim.let -(%arg0 * %arg1){{$}}
  %12 = optim.let -(%a * %b)
  // CHECK: optim.let (%arg0 < %arg1) == (%arg1 >= %arg2){{$}}
  %13 = optim.let (%a < %b) == (%b >= %c)
  // CHECK: optim.let (not %arg0) + 1{{$}}
  %14 = optim.let (not %a) + 1
  // CHECK: optim.let not (%arg0 and %arg1){{$}}
  %15 = optim.let not (%a and %b)
  // CHECK: optim.let (%arg0 or %arg1) and %arg2{{$}}
  %16 = optim.let (%a or %b) and %c

  // Only a '-' after a name needs a space.
  // CHECK: optim.let %arg0 * %arg1 + %arg2 / 2 - 1{{$}}
  %17 = optim.let %a*%b+%c/2-1
  // CHECK: optim.let %arg0 <= -1{{$}}
  %18 = optim.let %a<=-1
  optim.yield 0
}
