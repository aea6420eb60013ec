package wire_test

import "time"

// cardSettings are a card's DCQCN parameters, under mlxconfig's names. Rates are in bits a second.
type cardSettings struct {
	dceTCPG                 float64 // what is left of alpha after a period
	dceTCPRTT               time.Duration
	rateReduceMonitorPeriod time.Duration
	rateOnFirstCNP          float64
	clampTargetRate         bool
	timeReset               time.Duration
	byteReset               int
	threshold               int
	aiRate, haiRate         float64
}

const (
	lineRate     = 100e9
	initialAlpha = 1023.0 / 1024
	cardMinRate  = 1e6
)

var (
	// connectX has the defaults in NVIDIA's "DCQCN CC Parameters", with the byte counter in units of 64 bytes.
	connectX = cardSettings{
		dceTCPG: 1019.0 / 1024, dceTCPRTT: time.Microsecond, rateReduceMonitorPeriod: 4 * time.Microsecond,
		rateOnFirstCNP: 0.85 * lineRate, timeReset: 300 * time.Microsecond, byteReset: 32767 * 64, threshold: 1,
		aiRate: 5e6, haiRate: 50e6,
	}
	// connectXInBytes follows the sources that give the byte counter in bytes.
	connectXInBytes = func() cardSettings { s := connectX; s.byteReset = 32767; return s }()
	// dcqcnPaper is from Zhu et al., "Congestion Control for Large-Scale RDMA Deployments", SIGCOMM 2015.
	dcqcnPaper = cardSettings{
		dceTCPG: 255.0 / 256, dceTCPRTT: 55 * time.Microsecond, rateReduceMonitorPeriod: 50 * time.Microsecond,
		rateOnFirstCNP: lineRate, clampTargetRate: true, timeReset: 55 * time.Microsecond, byteReset: 10e6, threshold: 5,
		aiRate: 40e6, haiRate: 400e6,
	}
)

// rateLimiter is DCQCN's reaction point for one queue pair of a card. Without settings it ignores CNPs.
type rateLimiter struct {
	*cardSettings
	engaged                bool
	current, target, alpha float64

	alphaAt, reduceAt, increaseAt time.Duration
	cnpForAlpha, cnpForReduce     bool
	bytes, timeStage, byteStage   int
}

func (r *rateLimiter) rate() float64 {
	if !r.engaged {
		return lineRate
	}
	return r.current
}

func (r *rateLimiter) takeCNP(now time.Duration) {
	if r.cardSettings == nil {
		return
	}
	if !r.engaged {
		r.engaged, r.current, r.target, r.alpha = true, r.rateOnFirstCNP, r.rateOnFirstCNP, initialAlpha
		r.alphaAt, r.reduceAt, r.increaseAt = now+r.dceTCPRTT, now, now+r.timeReset
	}
	r.cnpForAlpha, r.cnpForReduce = true, true
}

// tick runs the timers. It must be called every microsecond.
func (r *rateLimiter) tick(now time.Duration) {
	if !r.engaged {
		return
	}
	if now >= r.alphaAt {
		r.alpha *= r.dceTCPG
		if r.cnpForAlpha {
			r.alpha += 1 - r.dceTCPG
		}
		r.alphaAt, r.cnpForAlpha = now+r.dceTCPRTT, false
	}
	if now >= r.reduceAt {
		if r.cnpForReduce {
			r.reduce(now)
		}
		r.reduceAt, r.cnpForReduce = now+r.rateReduceMonitorPeriod, false
	}
	if now >= r.increaseAt {
		r.timeStage++
		r.increaseAt = now + r.timeReset
		r.increase()
	}
}

func (r *rateLimiter) reduce(now time.Duration) {
	if r.clampTargetRate || r.timeStage+r.byteStage > 0 {
		r.target = r.current
	}
	r.current = max(r.current*(1-r.alpha/2), cardMinRate)
	r.bytes, r.timeStage, r.byteStage, r.increaseAt = 0, 0, 0, now+r.timeReset
}

func (r *rateLimiter) sent(bytes int) {
	if !r.engaged {
		return
	}
	if r.bytes += bytes; r.bytes >= r.byteReset {
		r.bytes = 0
		r.byteStage++
		r.increase()
	}
}

func (r *rateLimiter) increase() {
	switch {
	case min(r.timeStage, r.byteStage) > r.threshold:
		r.target += r.haiRate
	case max(r.timeStage, r.byteStage) > r.threshold:
		r.target += r.aiRate
	}
	r.target = min(r.target, lineRate)
	r.current = (r.current + r.target) / 2
}
