package proxy

import (
	"os"
	"strconv"
	"time"
)

type width struct{ limit int }

func newWidth() width {
	n, _ := strconv.Atoi(os.Getenv("WIDTH"))
	if n == 0 {
		n = 2
	}
	return width{n}
}

func (w *width) observe(now, latency time.Duration) {}
