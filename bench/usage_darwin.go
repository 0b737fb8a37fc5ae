package bench

import (
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

func processUsage(pid int) (usage, error) {
	out, err := exec.CommandContext(context.Background(), "ps", "-o", "rss=", "-o", "time=", "-p", strconv.Itoa(pid)).Output()
	if err != nil {
		return usage{}, fmt.Errorf("ps: %w", err)
	}
	var kib, minutes int64
	var seconds float64
	_, err = fmt.Sscanf(string(out), "%d %d:%f", &kib, &minutes, &seconds)
	return usage{cpu: time.Duration(minutes)*time.Minute + time.Duration(seconds*float64(time.Second)), rss: kib << 10}, err
}

// hardware returns the processor's name and the bytes of memory, where known.
func hardware() (cpu string, memory uint64) {
	cpu, _ = unix.Sysctl("machdep.cpu.brand_string")
	memory, _ = unix.SysctlUint64("hw.memsize")
	return cpu, memory
}
