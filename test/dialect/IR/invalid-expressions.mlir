// RUN: fusestep-opt %s -split-input-file -verify-diagnostics

// expected-error @below {{cannot chain comparisons; join them with 'and'}}
optim.func @f(%x) { optim.yield 1 < %x < 2 }

// -----

// expected-error @below {{expected a %value, a number or a call, found 'lr'}}
optim.func @f(%x) { optim.yield lr * %x }

// -----

// expected-error @below {{expected a %value, a number or a call, found '*'}}
optim.func @f(%x) { optim.yield %x ** 2 }

// -----

// expected-error @below {{reads '%x-1' as one name; put spaces round '-'}}
optim.func @f(%x) { optim.yield %x-1 }

// -----

// expected-error @below {{has no built-in function 'ema'; a function of your own is called as '@ema'}}
optim.func @f(%x) { optim.yield ema(%x) }

// -----

// expected-error @below {{has no built-in function 'arg'}}
optim.func @f(%x) { optim.yield arg(0) }

// -----

// expected-error @below {{expected 'sum(value over extent)'}}
optim.func @f(%x) { optim.yield sum(%x) }

// -----

// expected-error @below {{expected 2 argument(s) for 'pow', found 1}}
optim.func @f(%x) { optim.yield pow(%x) }

// -----

// expected-error @below {{expected a table whose length is a power of two from 2 to 256, found 3}}
optim.func @f(%x) { optim.yield lookup(%x, 1, 2, 3) }

// -----

// expected-error @below {{from 2 to 256, found 1}}
optim.func @f(%x) { optim.yield lookup(%x, 1) }

// -----

// expected-error @below {{expected 'tabulate(length, @function(index, ...))'}}
optim.func @f(%x) { optim.yield tabulate(512, @f(%x)) }

// -----

// expected-error @below {{expected 'tabulate(length, @function(index, ...))'}}
optim.func @f(%x) { optim.yield tabulate(4, %x) }

// -----

// expected-error @below {{expected 'tabulate(length, @function(index, ...))'}}
optim.func @f(%x) { optim.yield tabulate(4, @f()) }

// -----

// expected-error @below {{expected 'sum', 'mean', 'max', 'min' or 'quantile' before 'over', found 'abs'}}
optim.func @f(%x) { optim.yield abs(%x over row) }

// -----

// expected-error @below {{expected global, group, tensor, matrix, row, column or block, found 'element'}}
optim.func @f(%x) { optim.yield sum(%x over element) }

// -----

// expected-error @below {{found 'rows'}}
optim.func @f(%x) { optim.yield sum(%x over rows) }

// -----

// expected-error @below {{expected a number that fits f64, found '1e999'}}
optim.func @f(%x) { optim.yield 1e999 }

// -----

// expected-error @below {{expected a number that fits f64, found '0x10'}}
optim.func @f(%x) { optim.yield 0x10 }

// -----

// expected-error @below {{expected a number that fits f64, found '1.0f'}}
optim.func @f(%x) { optim.yield 1.0f }

// -----

// expected-error @below {{expected ')'}}
optim.func @f(%x) { optim.yield (%x + 1 }

// -----

// expected-error @below {{expected 'quantile(value, weight, fraction over group)'}}
optim.func @f(%x) { optim.yield quantile(%x, 1, 0.5) }

// -----

// expected-error @below {{expected 3 argument(s) before 'over', found 1}}
optim.func @f(%x) { optim.yield quantile(%x over group) }

// -----

// expected-error @below {{expected 1 argument(s) before 'over', found 2}}
optim.func @f(%x) { optim.yield max(%x, 1 over row) }

// -----

// expected-error @below {{expected global or group, found 'tensor'}}
optim.func @f(%x) { optim.yield quantile(%x, 1, 0.5 over tensor) }

// -----

// expected-error @below {{expected tensor, matrix, row or column, found 'group'}}
optim.func @f(%x) { optim.yield size(group) }

// -----

// expected-error @below {{expected tensor, matrix, row or column, found '%x}}
optim.func @f(%x) { optim.yield size(%x) }

// -----

// expected-error @below {{expected 'mean(value over extent)'}}
optim.func @f(%x) { optim.yield mean(%x) }
