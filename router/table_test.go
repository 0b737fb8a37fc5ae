package router_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/pgshunt/pgshunt/router"
)

func TestFirstMatchingRouteWins(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	names, commands := []string{"a", "b", "c"}, []router.Command{router.Select, router.Insert, router.DropView}
	someNames := func() []string {
		return slices.DeleteFunc(slices.Clone(names), func(string) bool { return rng.IntN(3) > 0 })
	}
	allows := func(list []string, name string) bool { return len(list) == 0 || slices.Contains(list, name) }
	for range 500 {
		routes := make([]router.Route, rng.IntN(8))
		for i := range routes {
			first := rng.IntN(len(commands))
			some := commands[first : first+rng.IntN(len(commands)-first+1)]
			routes[i] = router.Route{Commands: router.NewCommandSet(some...), Users: someNames(), Databases: someNames(), To: strconv.Itoa(i)}
		}
		user, database := names[rng.IntN(len(names))], names[rng.IntN(len(names))]
		resolved := router.NewTable(routes).For(user, database)
		for _, c := range commands {
			want := slices.IndexFunc(routes, func(r router.Route) bool {
				return allows(r.Users, user) && allows(r.Databases, database) && (r.Commands.IsEmpty() || r.Commands.Has(c))
			})
			if got, ok := resolved.Server(c); ok != (want >= 0) || ok && got != routes[want].To {
				t.Fatalf("%v of %s in %s goes to %q, want route %d of %+v", c, user, database, got, want, routes)
			}
		}
	}
}

func BenchmarkFor(b *testing.B) {
	for _, n := range []int{10, 10000} {
		var routes []router.Route
		for i := range n {
			routes = append(routes, router.Route{Users: []string{"app"}, Databases: []string{fmt.Sprint("tenant", i)}, To: fmt.Sprint("shard", i%50)})
		}
		table := router.NewTable(append(routes, router.Route{To: "main"}))
		b.Run(fmt.Sprint("routes=", n), func(b *testing.B) {
			for b.Loop() {
				table.For("app", "other")
			}
		})
	}
}
