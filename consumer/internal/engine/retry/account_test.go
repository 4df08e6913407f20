package retry

import (
	"testing"
	"time"

	"github.com/weir/weir/internal/store"
)

// confer has each account hear all.
func confer(accounts ...*Account) {
	var rows []store.WorkerRow
	for _, a := range accounts {
		rows = append(rows, store.WorkerRow{ID: a.id, Status: store.WorkerStatus{Holds: store.Holds{Busy: a.news}}})
	}
	for _, a := range accounts {
		a.Hear(rows)
	}
}

func TestWorkersShareOneWaitAndOneProbe(t *testing.T) {
	a, b := NewAccount(1), NewAccount(2)
	want := func(step string, forA, forB time.Duration) {
		t.Helper()
		if confer(a, b); since(a.NotBefore()) != forA || since(b.NotBefore()) != forB {
			t.Fatalf("after %s they wait to %s and %s; want %s and %s", step, since(a.NotBefore()), since(b.NotBefore()), forA, forB)
		}
	}
	late := newLane(b)
	inFlight := late.Begin(start, b)
	newLane(a).call(0, 1, &Refusal{Kind: Busy, RetryAfter: 10 * time.Second, Account: a})
	late.end(ms, inFlight, 1, &Refusal{Kind: Busy, Account: b})
	want("a stated wait, and a refusal that states none", 10750*ms, 10*time.Second)

	prober := newLane(b)
	probe := prober.Begin(start.Add(10*time.Second), b)
	want("the probe has begun", 10750*ms, 10250*ms)
	prober.end(10*time.Second, probe, 1, &Refusal{Kind: Busy, Account: b})
	want("it was refused", 10950*ms, 10200*ms)

	newLane(a).call(10950*ms, 1, nil)
	want("the other worker's was delivered", 0, 0)
}

func TestAProbeThatIsNotRefusedSoonOpensTheAccount(t *testing.T) {
	a := NewAccount(1)
	newLane(a).call(0, 1, &Refusal{Kind: Busy, Took: time.Second, Account: a})
	newLane(a).Begin(a.NotBefore(), a)
	if since(a.NotBefore()) != 2100*ms {
		t.Errorf("the second call waits to %s", since(a.NotBefore()))
	}
	if newLane(a).Begin(a.NotBefore(), a); a.NotBefore() != 0 {
		t.Errorf("the third waits to %s", since(a.NotBefore()))
	}
}

func TestABadMessageHoldsTheAccountOnce(t *testing.T) {
	a := NewAccount(1)
	alone, refusal := newLane(a), &Refusal{Kind: Busy, Account: a}
	alone.call(0, 1, refusal)
	newLane(a).call(100*ms, 1, nil)
	if ruling := alone.call(100*ms, 1, refusal); ruling.Attempts != 1 || a.NotBefore() != 0 {
		t.Errorf("the ruling is %+v, and the account waits to %s", ruling, since(a.NotBefore()))
	}
}

func TestAWorkerThatHadNotHeardOfAWaitDoesNotEndIt(t *testing.T) {
	a, b := NewAccount(1), NewAccount(2)
	newLane(b).call(0, 1, &Refusal{Kind: Busy, RetryAfter: time.Second, Account: b})
	newLane(b).call(time.Second+10*ms, 1, nil)
	newLane(a).call(time.Second, 1, &Refusal{Kind: Busy, RetryAfter: 10 * time.Second, Account: a})
	confer(a, b)
	if confer(a, b); since(a.NotBefore()) != 11*time.Second || since(b.NotBefore()) < 11*time.Second {
		t.Errorf("they wait to %s and %s; want 11s and more", since(a.NotBefore()), since(b.NotBefore()))
	}
}
