package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/link/mode"
)

func (f *Facts) plan() mode.Plan { return mode.Choose(f.iface, "auto") }

func (f *Facts) checkXDP() Finding {
	plan := f.plan()
	best := plan.Modes[0]
	if f.Daemon != nil && f.Daemon.Mode != "" && f.Daemon.Mode != best {
		return f.otherMode(best)
	}
	found := finding(OK, "auto takes %s on %s", best.Label(), f.iface.DriverName())
	if best.Native() && !f.iface.FeaturesKnown {
		found = finding(Unknown, "auto tries %s first; before Linux 6.3 %s does not say what it supports, so see `roced status`", best.Label(), f.iface.DriverName())
	}
	// The mode just above says most: what rules out copy rules out zero-copy too.
	for _, skip := range slices.Backward(plan.Skipped) {
		if skip.Mode.Beats(best) && (best != mode.UDP || skip.Mode == mode.Packet) {
			found.Detail += fmt.Sprintf(" (not %v)", skip)
			break
		}
	}
	if effect := f.iface.NativeSideEffect(); best.Native() && effect != "" {
		found.Detail += "; " + effect
	}
	return found
}

// otherMode judges a daemon that does not have the mode that auto would try first now.
func (f *Facts) otherMode(best mode.Mode) Finding {
	running := fmt.Sprintf("the daemon has %s, where auto would now try %s first; its reason: %s", f.Daemon.Mode.Label(), best.Label(), f.Daemon.Reason)
	if !best.Native() || f.Daemon.Mode.Beats(best) {
		return finding(OK, "%s", running)
	}
	return finding(Warn, "%s; if the driver refused XDP, only the kernel's log says why", running).fix("dmesg", "--ctime")
}

// advised is a warning with the advice on some settings, or false if there is none.
func (f *Facts) advised(state string, settings ...mode.Setting) (Finding, bool) {
	var reasons, commands []string
	for _, a := range mode.Advise(f.iface) {
		if slices.Contains(settings, a.Setting) {
			reasons, commands = append(reasons, a.Why), append(commands, shellquote.Join(a.Command(f.iface)...))
		}
	}
	found := Finding{Verdict: Warn, Detail: state + "; " + strings.Join(reasons, "; "), Fix: strings.Join(commands, " && ")}
	switch {
	case f.Daemon == nil || slices.Contains(settings, mode.FlowLimit):
	case f.daemonMayHaveXDP():
		found.Detail += "; stop the daemon first, since drivers refuse such changes under XDP"
	default:
		found.Detail += "; restart the daemon afterwards, since it chooses its mode when it starts"
	}
	return found, commands != nil
}

func (f *Facts) checkMTU() Finding {
	path := bth.MTUWithin(f.iface.MTU)
	if path < bth.MinMTU {
		found, _ := f.advised(fmt.Sprintf("link MTU %d carries no path MTU", f.iface.MTU), mode.MTU)
		found.Verdict, found.Detail = Fail, strings.TrimSuffix(found.Detail, "; ")
		return found
	}
	state := fmt.Sprintf("link MTU %d carries path MTU %d", f.iface.MTU, path)
	found, advised := f.advised(state, mode.MTU)
	if !advised {
		found = finding(OK, "%s", state)
	}
	found.Detail += f.mtuTradeOff()
	return found
}

// mtuTradeOff names the MTU that gives more of one thing for less of another. It is no fix: which is faster depends on the host.
func (f *Facts) mtuTradeOff() string {
	i := f.iface
	best, now, full := i.BestMTU(), i.At(i.MTU), i.At(mode.FullMTU)
	switch {
	case i.MTULimitUnknown():
		return fmt.Sprintf("; a larger one is faster, but may cost %s, whose limit on %s is not known", now.Label(), i.DriverName())
	case i.At(best).Beats(now):
		return fmt.Sprintf("; MTU %d would get %s, at path MTU %d", best, i.At(best).Label(), bth.MTUWithin(best))
	case now.Beats(full) && i.Takes(mode.FullMTU):
		return fmt.Sprintf("; MTU %d keeps %s, and %d would carry 4096 on %s", best, now.Label(), mode.FullMTU, full.Label())
	}
	return ""
}

func (f *Facts) checkQueues() Finding {
	state := fmt.Sprintf("receive queues: %d", f.iface.Queues)
	if f.iface.Ring > 0 {
		state += fmt.Sprintf(", each with a ring of %d", f.iface.Ring)
	}
	if plan := f.plan(); plan.Modes[0].Native() {
		state += fmt.Sprintf(", for which xdp locks %d MiB", f.iface.LockedMiB(plan.Chunks))
	}
	if found, advised := f.advised(state, mode.Queues, mode.Ring); advised {
		return found
	}
	return finding(OK, "%s", state)
}

func (f *Facts) checkOffloads() Finding {
	if found, advised := f.advised("the card merges packets", mode.LRO, mode.HardwareGRO); advised {
		return found
	}
	switch on := f.features.value; {
	case f.features.err != nil:
		return finding(Unknown, "%s does not list its offloads: %v", f.iface.DriverName(), f.features.err)
	case on["rx-vlan-hw-parse"] && f.hasVLANs && f.plan().Modes[0].Native():
		return finding(Warn, "the card strips VLAN tags, which XDP sees only with Linux 6.8 and some drivers").fix("ethtool", "-K", f.port.Name, "rxvlan", "off")
	case on["rx-fcs"]:
		return finding(Warn, "frames keep their FCS, which takes room in the buffers").fix("ethtool", "-K", f.port.Name, "rx-fcs", "off")
	}
	return finding(OK, "none is in the way")
}

func (f *Facts) checkQdisc() Finding {
	if found, advised := f.advised(fmt.Sprintf("fq keeps %d of roced's packets", f.iface.FlowLimit), mode.FlowLimit); advised {
		return found
	}
	return finding(OK, "no limit for one flow is in the way")
}
