package bench

import "time"

// usage is the CPU time that processes have used, and their resident memory.
type usage struct {
	cpu time.Duration
	rss int64
}

type processes []int

func (pids processes) usage() (usage, error) {
	var total usage
	for _, pid := range pids {
		u, err := processUsage(pid)
		if err != nil {
			return usage{}, err
		}
		total.cpu += u.cpu
		total.rss += u.rss
	}
	return total, nil
}
