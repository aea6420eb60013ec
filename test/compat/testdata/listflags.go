package main

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"

	"github.com/alecthomas/kong"
)

// The test adds this file to cmd/roced, since --help omits aliases and some defaults.
func init() {
	if len(os.Args) == 2 && os.Args[1] == "list-flags" {
		listCommand("roced", kong.Must(&commandLine{}, kong.Vars{"version": ""}).Model.Node)
		os.Exit(0)
	}
}

func listCommand(name string, command *kong.Node) {
	fmt.Println(name)
	var required []string
	for i, argument := range command.Positional {
		place := fmt.Sprint("argument ", i+1)
		listValue(name+" "+place, argument)
		if argument.Required {
			required = append(required, place)
		}
	}
	for _, flag := range command.Flags {
		if flag.Hidden || flag.Group != nil && flag.Group.Key == "Ignored" { // TestFlags tries those
			continue
		}
		if flag.Required {
			required = append(required, "--"+flag.Name)
		}
		listFlag(name+" --"+flag.Name, flag)
	}
	fmt.Println(name, "requires", required)
	for _, child := range command.Children {
		if !child.Hidden {
			listCommand(name+" "+child.Name, child)
		}
	}
}

func listFlag(name string, flag *kong.Flag) {
	listValue(name, flag.Value)
	if flag.Short != 0 {
		fmt.Printf("%s short -%c\n", name, flag.Short)
	}
	if flag.Tag.Negatable != "" {
		fmt.Println(name, "negatable")
	}
	for _, alias := range flag.Aliases {
		fmt.Println(name, "alias --"+alias)
	}
	for _, variable := range flag.Envs {
		fmt.Println(name, "environment", variable)
	}
}

// statedDefault finds a default that the command applies itself, and only the help gives.
var statedDefault = regexp.MustCompile(`\(default(?: and most)?:? (\d[\w.:]*)`)

func listValue(name string, value *kong.Value) {
	kind := "value"
	if value.IsBool() {
		kind = "switch"
	}
	fmt.Println(name, kind)
	if value.Target.Kind() == reflect.Slice {
		fmt.Println(name, "repeats")
	}
	preset := value.Default
	if stated := statedDefault.FindStringSubmatch(value.Help); preset == "" && stated != nil {
		preset = stated[1]
	}
	fmt.Printf("%s default %q\n", name, preset)
	for choice := range strings.FieldsFuncSeq(value.Enum, func(r rune) bool { return r == ',' }) {
		fmt.Println(name, "takes", choice)
	}
}
