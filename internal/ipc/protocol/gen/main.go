// Gen writes the C library's headers from the types of packages protocol and queue. It runs in protocol's folder.
package main

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"log"
	"os"
	"reflect"
	"regexp"
	"strings"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/nic"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// structures are those that the C library uses, each after its members.
var structures = []any{
	protocol.Header{}, protocol.Object{}, protocol.Hello{}, protocol.Welcome{}, protocol.Ring{}, protocol.Setting{},
	protocol.Register{}, protocol.Region{}, protocol.Reregister{}, protocol.MemoryAccess{},
	protocol.CreateCQ{}, protocol.Queue{}, protocol.Moderation{},
	protocol.CreateSRQ{}, protocol.CreateQP{}, protocol.QP{}, protocol.Port{}, protocol.Address{}, protocol.Hop{},
	protocol.Attributes{}, protocol.ModifyQP{}, protocol.Membership{}, protocol.CreateHandle{}, protocol.Event{}, protocol.CMNumber{},
	protocol.CMSettled{}, protocol.CMCreate{}, protocol.CMMigrate{}, protocol.CMListen{}, protocol.CMSettings{}, protocol.CMPort{},
	protocol.CMAddresses{}, protocol.CMDescription{}, protocol.CMParams{}, protocol.CMOffer{}, protocol.CMEvent{},
	protocol.Extent{}, protocol.RegisterPooled{},
}

// ringStructures are what the two processes share. A tail is the C member that follows the fields.
var ringStructures = []struct {
	name, tail string
	kind       reflect.Type
}{
	{"ring_control", "char entries[]", reflect.TypeFor[queue.Control]()},
	{"send_entry", "struct ibv_sge segments[]", reflect.TypeFor[queue.Send]()},
	{"receive_entry", "struct ibv_sge segments[]", reflect.TypeFor[queue.Receive]()},
	{"completion_entry", "", reflect.TypeFor[queue.Completion]()},
	{"completion_time", "", reflect.TypeFor[queue.Timestamp]()},
	{"payload", "", reflect.TypeFor[queue.Payload]()},
	{"doorbell", "", reflect.TypeFor[queue.Doorbell]()},
}

var engineConstants = []struct {
	name  string
	value int
}{
	{"MaxDepth", queue.MaxDepth}, {"MaxCompletions", queue.MaxCompletions}, {"MaxSegments", queue.MaxSegments},
	{"MaxInline", queue.MaxInline}, {"Slots", queue.Slots},
	{"MaxRdAtomic", rdma.MaxRdAtomic}, {"MaxMessage", bth.MaxMessage}, {"MaxGroups", nic.MaxGroups},
	{"NextSolicited", int(queue.NextSolicited)}, {"NextCompletion", int(queue.NextCompletion)},
	{"TransportRC", int(bth.RC)}, {"TransportUC", int(bth.UC)}, {"TransportUD", int(bth.UD)},
}

var wordStart = regexp.MustCompile(`([a-z])([A-Z])|([A-Z]{2})([A-Z][a-z]{2})|(RNR|CQ|QP|SRQ)([A-Z][a-z])`)

// cNames are the fields whose C names snake cannot derive.
var cNames = map[string]string{"_": "padding", "Inline": "inline_bytes", "OverIPv6": "over_ipv6"}

func snake(name string) string {
	for range 2 {
		name = wordStart.ReplaceAllString(name, "$1$3${5}_$2$4$6")
	}
	return strings.ToLower(name)
}

func declaration(t reflect.Type, name string) string {
	switch t.Kind() {
	case reflect.Array:
		return declaration(t.Elem(), fmt.Sprintf("%s[%d]", name, t.Len()))
	case reflect.Struct:
		if t.PkgPath() == "sync/atomic" {
			return fmt.Sprintf("_Atomic %s_t %s", strings.ToLower(t.Name()), name)
		}
		return fmt.Sprintf("struct roced_%s %s", snake(t.Name()), name)
	case reflect.Bool:
		return "uint8_t " + name
	default:
		return fmt.Sprintf("%s_t %s", t.Kind(), name)
	}
}

// writeConstants reads the source, since a constant has no name at run time.
func writeConstants(h *strings.Builder) {
	files := token.NewFileSet()
	var parsed []*ast.File
	for _, name := range []string{"frame.go", "calls.go", "network.go", "cm.go", "pool.go"} {
		file, err := parser.ParseFile(files, name, nil, 0)
		if err != nil {
			log.Fatal(err)
		}
		parsed = append(parsed, file)
	}
	checker := types.Config{Error: func(error) {}} // no constant needs the imports
	checked, _ := checker.Check("protocol", files, parsed, nil)
	for _, name := range checked.Scope().Names() {
		if c, ok := checked.Scope().Lookup(name).(*types.Const); ok && c.Exported() && c.Val().Kind() == constant.Int {
			fmt.Fprintf(h, "#define ROCED_%s %v\n", strings.ToUpper(snake(name)), c.Val())
		}
	}
	for _, c := range engineConstants {
		fmt.Fprintf(h, "#define ROCED_%s %d\n", strings.ToUpper(snake(c.name)), c.value)
	}
}

// writeStructure has the C compiler assert the size, and with offsets each field's place.
func writeStructure(h *strings.Builder, name string, kind reflect.Type, tail string, offsets bool) {
	fmt.Fprintf(h, "\nstruct %s {\n", name)
	assertions, end := fmt.Sprintf("_Static_assert(sizeof(struct %s) == %d, \"layout\");\n", name, kind.Size()), uintptr(0)
	for field := range kind.Fields() {
		member := cmp.Or(cNames[field.Name], snake(field.Name))
		if offsets && field.Name == "_" {
			member += fmt.Sprint(field.Offset)
		} else if offsets {
			assertions += fmt.Sprintf("_Static_assert(offsetof(struct %s, %s) == %d, \"layout\");\n", name, member, field.Offset)
		}
		fmt.Fprintf(h, "\t%s;\n", declaration(field.Type, member))
		end += field.Type.Size()
	}
	if end != kind.Size() {
		log.Fatalf("%v has padding that is not spelled out", kind)
	}
	if tail != "" {
		fmt.Fprintf(h, "\t%s;\n", tail)
	}
	h.WriteString("};\n" + assertions)
}

// headers returns the text of each file.
func headers() map[string]string {
	const start = "/* Code generated by `go generate ./internal/ipc/protocol`, from the types documented in %s. DO NOT EDIT. */\n#pragma once\n\n"
	var calls, rings strings.Builder
	fmt.Fprintf(&calls, start+"#include <stdint.h>\n\n", "that package")
	writeConstants(&calls)
	for _, s := range structures {
		writeStructure(&calls, "roced_"+snake(reflect.TypeOf(s).Name()), reflect.TypeOf(s), "", false)
	}
	fmt.Fprintf(&rings, start+"#include <infiniband/verbs.h>\n#include <stddef.h>\n", "internal/queue")
	for _, s := range ringStructures {
		writeStructure(&rings, s.name, s.kind, s.tail, true)
	}
	return map[string]string{"../../../libverbs/protocol.h": calls.String(), "../../../libverbs/ibverbs/ring_layout.h": rings.String()}
}

func main() {
	for path, text := range headers() {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}
