// optim.accumulate. A loop leaves each total in Parts, and a second kernel
// folds them. No two threads write to one place, so results repeat.

template <typename R, typename T, Unit UNIT, int BUFFER> struct Total {
  // Takes what the parts need from `room`.
  INLINE void place(const Task &task, Address &room) {
    const i64 bytes = task.walk.getParts(UNIT).countBytes();
    parts = bytes ? global<T>(room) : buffer<T>(task.job, BUFFER);
    room += bytes;
  }

  INLINE void fold(const Task &task) const {
    const Parts all = task.walk.getParts(UNIT);
    if (task.block >= all.countBlocks())
      return;
    // Neighbouring threads take neighbouring units.
    const int teamBits = all.getTeamBits(), unitBits = blockBits - teamBits;
    const int member = threadIdx.x >> unitBits;
    const i64 unit =
        (task.block << unitBits) + (threadIdx.x & ((1 << unitBits) - 1));
    T value = R::identity();
    if (unit < all.units) {
#pragma unroll 4
      for (i64 part = member; part < all.count; part += 1 << teamBits)
        value = R::combine(value, parts[part * all.units + unit]);
    }
    value = combineThreads<R>(value, unitBits, blockBits);
    if (member == 0 && unit < all.units)
      buffer<T>(task.job, BUFFER)[unit] = value;
  }

  T *parts;
};

// Each block has a part.
template <typename R, int BUFFER>
struct TensorTotal : Total<R, double, Unit::Tensor, BUFFER> {
  INLINE void start(const Task &) { value = R::identity(); }

  template <Access A>
  INLINE void add(const Cursor<A> &at, const float (&x)[N]) {
    value = R::combine(value, (double)at.template combineOwn<R>(x));
  }

  INLINE void finish(const Task &task) {
    value = combineThreads<R>(value);
    if (threadIdx.x == 0)
      this->parts[task.block] = value;
  }

  double value;
};

// Each tile across a matrix has a part, which its lanes complete at every trip.
template <typename R, int BUFFER>
struct RowTotal : Total<R, float, Unit::Row, BUFFER> {
  INLINE void start(const Seat &seat) {
    this->parts += seat.tileAcross * seat.walk.getParts(Unit::Row).units;
    acrossBits = seat.walk.acrossBits;
    writes = seat.across == 0;
  }

  template <Access A>
  INLINE void add(const Cursor<A> &at, const float (&x)[N]) {
    const float value =
        combineLanes<R>(at.template combineOwn<R>(x), 0, acrossBits);
    if (writes && at.has(0))
      this->parts[at.getRow()] = value;
  }

  INLINE void finish(const Seat &) {}

  int acrossBits;
  bool writes;
};

// Each tile down a matrix has a part, which stays in registers until the end.
template <typename R, int BUFFER>
struct ColumnTotal : Total<R, float, Unit::Column, BUFFER> {
  INLINE void start(const Seat &) { EACH values[i] = R::identity(); }

  template <Access A>
  INLINE void add(const Cursor<A> &at, const float (&x)[N]) {
    // What gathers beyond the last column is never written.
    EACH if (at.has(0)) values[i] = R::combine(values[i], x[i]);
  }

  INLINE void finish(const Seat &seat) {
    const Walk &walk = seat.walk;
    float *to = this->parts + seat.spot.column +
                (seat.tileDown * walk.grid.matrices + seat.spot.matrix) *
                    walk.grid.columns;
    EACH {
      const float value = combineThreads<R>(values[i], walk.acrossBits,
                                            walk.acrossBits + walk.downBits);
      if (seat.down == 0 && i < seat.width)
        to[i] = value;
    }
  }

  float values[N];
};

// The base of a generated loop.
template <typename... Each> struct Totals : Each... {
  INLINE void place(const Task &task) {
    [[maybe_unused]] Address room = task.job->parts;
    (Each::place(task, room), ...);
  }
  template <typename Where> INLINE void start(const Where &where) {
    place(where);
    (Each::start(where), ...);
  }
  template <typename Where> INLINE void finish(const Where &where) {
    (Each::finish(where), ...);
  }
  INLINE void fold(const Task &task) {
    place(task);
    (Each::fold(task), ...);
  }
};

template <typename Loop> INLINE void foldTotals(const Launch *launch) {
  Loop loop;
  if (!isSkipped(launch))
    loop.fold(findTask<Loop>(launch));
}
