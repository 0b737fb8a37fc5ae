package bench

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

func processUsage(pid int) (usage, error) {
	// The id that clock_getcpuclockid gives. /proc counts only in 10 ms ticks.
	const scheduledTime = 2
	var cpu unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|scheduledTime), &cpu); err != nil {
		return usage{}, fmt.Errorf("CPU time of process %d: %w", pid, err)
	}
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	if err != nil {
		return usage{}, err
	}
	var size, resident int64
	_, err = fmt.Sscan(string(statm), &size, &resident)
	return usage{cpu: time.Duration(cpu.Nano()), rss: resident * int64(os.Getpagesize())}, err
}

// hardware returns the processor's name and the bytes of memory, where known.
func hardware() (cpu string, memory uint64) {
	info, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(info)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			cpu = strings.TrimSpace(value)
		}
	}
	var system unix.Sysinfo_t
	if unix.Sysinfo(&system) == nil {
		memory = uint64(system.Totalram) * uint64(system.Unit) //nolint:unconvert // It has 32 bits on some processors.
	}
	return cpu, memory
}
