package compat_test

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"strings"
	"testing"
)

const module = "github.com/roced/roced/"

func TestGoAPI(t *testing.T) {
	a := api{names: map[*types.TypeName]string{}}
	objects := publicObjects(t, "verbs", "layers")
	for _, object := range objects {
		named, isNamed := types.Unalias(object.Type()).(*types.Named)
		if _, isType := object.(*types.TypeName); isType && isNamed && a.names[named.Obj()] == "" {
			a.names[named.Obj()] = qualified(object)
		}
	}
	for _, object := range objects {
		a.addObject(object)
	}
	hold(t, "go-api.txt", a.facts)
}

// publicObjects reads the compiler's export data.
func publicObjects(t *testing.T, packages ...string) (objects []types.Object) {
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(strings.TrimSpace(run(t, "go", "list", "-export", "-f", "{{.Export}}", path)))
	})
	for _, name := range packages {
		p, err := compiled.Import(module + name)
		must(t, err)
		for _, name := range p.Scope().Names() {
			if token.IsExported(name) {
				objects = append(objects, p.Scope().Lookup(name))
			}
		}
	}
	return objects
}

func qualified(object types.Object) string {
	return strings.TrimPrefix(object.Pkg().Path(), module) + "." + object.Name()
}

// api describes packages as their users see them: a type has its public name, wherever it is defined.
type api struct {
	names map[*types.TypeName]string
	facts []string
}

func (a *api) add(format string, arguments ...any) {
	a.facts = append(a.facts, fmt.Sprintf(format, arguments...))
}

func (a *api) addObject(object types.Object) {
	name := qualified(object)
	switch object := object.(type) {
	case *types.Const:
		a.add("%s const %s = %s", name, a.spell(object.Type()), object.Val().ExactString())
	case *types.Var:
		a.add("%s var %s", name, a.spell(object.Type()))
	case *types.Func:
		a.add("%s %s", name, a.spell(object.Type()))
	case *types.TypeName:
		a.addType(name, types.Unalias(object.Type()))
	}
}

func (a *api) addType(name string, t types.Type) {
	if structure, ok := t.Underlying().(*types.Struct); ok {
		a.add("%s type struct", name)
		a.addFields(name, structure)
	} else {
		a.add("%s type %s", name, a.spell(t.Underlying()))
	}
	if types.Comparable(t) {
		a.add("%s comparable", name)
	}
	for receiver, set := range map[string]types.Type{"value": t, "pointer": types.NewPointer(t)} {
		for method := range types.NewMethodSet(set).Methods() {
			if method.Obj().Exported() {
				a.add("%s.%s %s method %s", name, method.Obj().Name(), receiver, a.spell(method.Type()))
			}
		}
	}
}

func (a *api) addFields(name string, structure *types.Struct) {
	for field := range structure.Fields() {
		if field.Exported() {
			a.add("%s.%s field %s", name, field.Name(), a.spell(field.Type()))
		}
		if inner, ok := field.Type().Underlying().(*types.Struct); ok && field.Embedded() {
			a.addFields(name+" promoted ", inner)
		}
	}
}

// spell is types.TypeString without the names of parameters and of internal packages.
func (a *api) spell(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		return a.nameOf(t)
	case *types.Basic:
		return types.Typ[t.Kind()].Name() // byte is uint8
	case *types.Pointer:
		return "*" + a.spell(t.Elem())
	case *types.Slice:
		return "[]" + a.spell(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), a.spell(t.Elem()))
	case *types.Map:
		return fmt.Sprintf("map[%s]%s", a.spell(t.Key()), a.spell(t.Elem()))
	case *types.Signature:
		return fmt.Sprintf("func(%s) (%s)", a.spellAll(t.Params(), t.Variadic()), a.spellAll(t.Results(), false))
	case *types.Interface: // on one line, since a new method breaks those who implement it
		var methods []string
		for method := range t.Methods() {
			if !method.Exported() {
				return "sealed interface"
			}
			methods = append(methods, method.Name()+" "+a.spell(method.Type()))
		}
		return "interface{" + strings.Join(methods, "; ") + "}"
	default:
		return t.String()
	}
}

func (a *api) spellAll(tuple *types.Tuple, variadic bool) string {
	var parts []string
	for v := range tuple.Variables() {
		parts = append(parts, a.spell(v.Type()))
	}
	if variadic {
		parts[len(parts)-1] += "..."
	}
	return strings.Join(parts, ", ")
}

// nameOf also describes a type of ours that users can reach but not name.
func (a *api) nameOf(t *types.Named) string {
	object := t.Obj()
	if object.Pkg() == nil || !strings.HasPrefix(object.Pkg().Path(), module) {
		return t.String()
	}
	if a.names[object] == "" {
		a.names[object] = "internal." + object.Name()
		a.addType(a.names[object], t)
	}
	return a.names[object]
}
