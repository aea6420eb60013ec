package compat_test

import (
	"slices"
	"strings"
	"testing"
)

// forbid fails if a package depends on any in some folders of internal, the exceptions aside.
func forbid(t *testing.T, name string, folders []string) {
	t.Helper()
	if recording() {
		t.Skip("this rule is for the checkout")
	}
	dependencies := lines(run(t, "go", "list", "-f", `{{join .Deps "\n"}}`, module+name))
	if !slices.Contains(dependencies, module+"internal/bth") {
		t.Fatalf("the dependencies of %s are not all listed: %v", name, dependencies)
	}
	for _, path := range dependencies {
		path, internal := strings.CutPrefix(path, module+"internal/")
		folder, _, _ := strings.Cut(path, "/")
		if internal && slices.Contains(folders, folder) {
			t.Errorf("%s depends on internal/%s", name, path)
		}
	}
}

func TestThePublicPackagesImportNoToolAndNoDaemon(t *testing.T) {
	folders := []string{"tool", "daemon", "connmgr"}
	forbid(t, "verbs", folders)
	forbid(t, "layers", folders)
}

func TestTheVerbsDefinitionImportsNoImplementation(t *testing.T) {
	forbid(t, "internal/rdma", strings.Fields("device nic qp recovery dcqcn link afxdp ibcm ipc connmgr daemon tool"))
}
