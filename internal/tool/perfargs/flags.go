package perfargs

import (
	"slices"
	"strings"
)

const (
	atThisEnd  = ": leave it out at this end; the peer may keep it"
	atBothEnds = ": leave it out at both ends"
)

// otherFlags are the flags of perftest 6.06 to 6.29 that the command does not have. Each is written as
// [letter/]name, with = if it takes a value.
var otherFlags = slices.Concat(
	// These choose or tune a card or its library, and the peer sees no difference.
	ignored(`d/ib-dev= i/ib-port= x/gid-index= dlid= F/CPU-freq e/events X/vector= I/inline_size= recv_post_list=
		use-srq mr_per_qp odp use_hugepages use-null-mr use_old_post_send no_lock cqe_poll= disable_dynamic_polling
		disable_pcie_relaxed tph_mem= cpu_id= ph= disable_numa use_ooo`),
	withdrawn(ignored("inline_recv= no_ddp")),

	only("0", "S/sl=", "roced sets its priority by DSCP alone: give --tclass at this end; the peer may keep -S"),
	only("0", "pkey_index=", "roced has only the default partition: give 0 at both ends"),
	only("Ethernet", "force-link=", "roced's link is Ethernet: give that, and the peer a RoCE port"),
	only("DCQCN", "congest_type=", "roced's congestion control is DCQCN"+atThisEnd),

	refused(`use_cuda= use_cuda_bus_id= use_cuda_dmabuf use_cuda_pcie_mapping use_data_direct cuda_mem_type= gpu_touch=
		use_musa= use_musa_bus_id= use_musa_dmabuf use_musa_pcie_mapping use_rocm= use_rocm_dmabuf use_neuron=
		use_neuron_dmabuf use_hl= use_mlu= use_mlu_dmabuf use_opencl= opencl_platform_id= use_ib_dm_dmabuf=
		mmap= mmap-offset=`, "roced's buffers are in host memory"+atThisEnd),
	refused("payload_file_path=", "roced sends a pattern of its own"+atThisEnd),
	refused("typical_pkt_size=", "roced has no packet pacing offload"+atThisEnd),
	refused("C/report-cycles", "roced reports microseconds"+atThisEnd),
	refused("cpu_util", "roced polls, so its core is always busy"+atThisEnd),
	refused("out_json out_json_file=", "give --json, and redirect the output"),
	refused("W/report-counters=", "give --json, whose rows hold roced's counters"),
	refused("pin_cores=", "give --cpu with --interface, or start roced under taskset"),
	refused("numa_node=", "start roced under numactl"),

	refused("g/mcg M/MGID= connectionless", "roced perftest has no multicast"+atBothEnds),
	refused("O/dualport report-per-port", "roced has one port"+atBothEnds),
	refused("data_validation data_validation_debug", "roced perftest does not check the payload"+atBothEnds),
	refused("dont_xchg_versions", "roced needs the peer's version"+atBothEnds),
	refused("log_dci_streams= log_active_dci_streams= unsolicited_write", "roced has neither DC nor SRD"+atBothEnds),
	refused(`aes_xts encrypt_on_tx sig_before aes_block_size= kek_path= credentials_path= data_enc_keys_number=
		data_enc_key_app_path= sig_offload`, "roced has no encryption or signature offload"+atBothEnds),
	refused(`B/source_mac= E/dest_mac= J/dest_ip= j/source_ip= K/dest_port= k/source_port= Y/ethertype= Z/server P/client
		v/mac_fwd G/use_rss remote_mac= local_mac= remote_ip= local_ip= remote_port= local_port= tcp raw_ipv6 raw_mcast
		promiscuous sniffer flows= flows_burst= reply_every= vlan_en vlan_pcp=`,
		"it is for the raw Ethernet tests, which are not RoCE"+atBothEnds),
)

func ignored(list string) []Flag { return refused(list, "") }

func withdrawn(flags []Flag) []Flag {
	for i := range flags {
		flags[i].Extra = true
	}
	return flags
}

func refused(list, instead string) []Flag {
	return parseFlags(list, func(string) string { return instead })
}

// only ignores one value, and refuses any other.
func only(harmless, list, instead string) []Flag {
	return parseFlags(list, func(value string) string {
		if strings.EqualFold(value, harmless) {
			return ""
		}
		return instead
	})
}

func parseFlags(list string, refusal func(value string) string) (flags []Flag) {
	for word := range strings.FieldsSeq(list) {
		f := Flag{refusal: refusal}
		if letter, name, ok := strings.Cut(word, "/"); ok {
			f.Short, word = rune(letter[0]), name
		}
		word, f.TakesValue = strings.CutSuffix(word, "=")
		f.Names = []string{word}
		flags = append(flags, f)
	}
	return flags
}
