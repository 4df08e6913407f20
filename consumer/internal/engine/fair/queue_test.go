package fair

import "testing"

// waiting is a lane that always has another message.
type waiting struct {
	name, tenant     string
	cost             int64
	weight, priority int
	waiter           Waiter[*waiting]
}

func (w *waiting) join(q *Queue[*waiting]) {
	q.Join(&w.waiter, max(w.cost, 1), max(w.weight, 1), w.priority)
}

func queueOf(lanes ...*waiting) *Queue[*waiting] {
	q, parties := new(Queue[*waiting]), map[string]*Party[*waiting]{}
	for _, l := range lanes {
		if parties[l.tenant] == nil {
			parties[l.tenant] = new(Party[*waiting])
		}
		l.waiter.Lane, l.waiter.Party = l, parties[l.tenant]
		l.join(q)
	}
	return q
}

// call serves n times the front at that index, and names the lanes in order.
func call(q *Queue[*waiting], n, front int) (order string) {
	for range n {
		fronts := q.Fronts(nil)
		w := fronts[front]
		q.Call(w, fronts[0])
		q.Leave(w)
		q.Begin(w, w.Cost(), max(w.Lane.weight, 1))
		q.End(w.Party)
		w.Lane.join(q)
		order += w.Lane.name
	}
	return order
}

func TestTurnsAtACap(t *testing.T) {
	for name, c := range map[string]struct {
		lanes []*waiting
		want  string
	}{
		"twice the weight":           {[]*waiting{{name: "a", tenant: "1", weight: 2}, {name: "b", tenant: "2"}}, "ababaabaa"},
		"a costly call waits longer": {[]*waiting{{name: "a", tenant: "1", cost: 3}, {name: "b", tenant: "2"}}, "abbbabbba"},
		"more lanes get no more":     {[]*waiting{{name: "a", tenant: "1"}, {name: "b", tenant: "1"}, {name: "c", tenant: "2"}}, "acbcacbc"},
		"priority is within a tenant": {
			[]*waiting{{name: "a", tenant: "1"}, {name: "b", tenant: "1", priority: 1}, {name: "c", tenant: "2"}}, "bcbcbc",
		},
		"a tenant's costly lane has its turn": {[]*waiting{{name: "a", tenant: "1"}, {name: "b", tenant: "1", cost: 100}}, "ababab"},
	} {
		if got := call(queueOf(c.lanes...), len(c.want), 0); got != c.want {
			t.Errorf("%s: the order is %s; want %s", name, got, c.want)
		}
	}
}

func TestALaneThatIsOvertakenStaysFirst(t *testing.T) {
	q := queueOf(&waiting{name: "A", tenant: "1", cost: 100}, &waiting{name: "b", tenant: "1"}, &waiting{name: "c", tenant: "2"})
	if got := call(q, 4, 1); got != "bcbc" {
		t.Errorf("the cheap lanes' order is %s", got)
	}
	if served, weight, lanes := q.Demand(); served != 0 || weight != 2 || lanes != 3 {
		t.Errorf("%d lanes of weight %d wait, and count as served %v", lanes, weight, served)
	}
	if got := call(q, 3, 0); got != "Acc" {
		t.Errorf("then the order is %s", got)
	}
}

func TestATenantHasOnePassAtATime(t *testing.T) {
	a, b := &waiting{name: "a"}, &waiting{name: "b"}
	q := queueOf(a, b)
	if q.Call(&a.waiter, &a.waiter); !q.Empty() || !b.waiter.Waits() {
		t.Error("its other lane could be called, or does not wait")
	}
	if q.Leave(&a.waiter); q.Empty() {
		t.Error("its other lane cannot be called after that")
	}
}
