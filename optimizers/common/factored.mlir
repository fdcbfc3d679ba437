// The factored second moment of Shazeer and Stern, arXiv 1804.04235. From the mean squares of a
// matrix's rows and columns, it estimates each element's as row * col / mean(row).
//
// That product leaves the range of f32 long before its root does, so the inverse root comes as
// two factors: one for each row, and one for each column.

optim.func @row_factor(%row, %mean) {
  optim.yield sqrt(%mean) / sqrt(%row)
}

optim.func @column_factor(%col) {
  optim.yield 1 / sqrt(%col)
}
