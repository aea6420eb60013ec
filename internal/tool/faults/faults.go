// Package faults is roced fault, and reads the rules of roced run --fault.
package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/link/fault"
)

// Call makes one of the daemon's fault calls, and prints the rules that it concerned.
func Call(ctx context.Context, socket api.Socket, name string, arguments any, asJSON bool) error {
	var rules []fault.Status
	if err := socket.Call(ctx, name, arguments, &rules); err != nil {
		return err
	}
	if asJSON {
		return json.NewEncoder(os.Stdout).Encode(rules)
	}
	if len(rules) == 0 {
		_, err := fmt.Println("no rules")
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tMATCHED\tHITS\tOVERFLOWS\tRULE")
	for _, r := range rules {
		fmt.Fprintf(table, "%d\t%d\t%d\t%d\t%s\n", r.ID, r.Matched, r.Hits, r.Overflows, api.FaultArguments(r.Rule))
	}
	return table.Flush()
}
