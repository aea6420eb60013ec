package congestion

// fifo is a queue that keeps its memory. The zero value is empty.
type fifo[T any] struct {
	ring         []T // its length is a power of two
	first, count int
}

func (f *fifo[T]) at(index int) *T { return &f.ring[(f.first+index)&(len(f.ring)-1)] }

func (f *fifo[T]) last() *T { return f.at(f.count - 1) }

func (f *fifo[T]) push(value T) {
	if f.count == len(f.ring) {
		larger := make([]T, max(2, 2*f.count))
		for i := range f.count {
			larger[i] = *f.at(i)
		}
		f.ring, f.first = larger, 0
	}
	f.count++
	*f.last() = value
}

func (f *fifo[T]) pop() { f.first, f.count = (f.first+1)&(len(f.ring)-1), f.count-1 }
