package demo

import (
	"fmt"
	"net/http"
	"strings"
	"time"
)

// Scenario is one job for Weir: who publishes what, how the pool is set up, and how its endpoint answers.
// Its texts may hold {receiver} and {nats}, for Demo.Fill.
type Scenario struct {
	Name  string
	Story []string
	// Sample is a body that the endpoint takes from a user.
	Sample string
	// Command is the arguments with which a user can reach Goal.
	Goal, Command string

	flows     []flow
	variables map[string]string
	// rules is a rule file in YAML.
	rules    string
	endpoint func() endpoint
}

var scenarios = []*Scenario{Flood, webhooks, llm, sms}

// Names lists the scenarios, for people.
func Names() string {
	var names []string
	for _, s := range scenarios {
		names = append(names, s.Name)
	}
	return strings.Join(names, ", ")
}

// Named returns the scenario of that name, in any case.
func Named(name string) (*Scenario, error) {
	for _, s := range scenarios {
		if strings.EqualFold(strings.TrimSpace(name), s.Name) {
			return s, nil
		}
	}
	return nil, fmt.Errorf("is not one of %s", Names())
}

// endpoint answers one request at a time.
type endpoint func(request) reply

type request struct {
	event
	class, path string
	header      http.Header
	at          time.Time
}

type reply struct {
	status int
	body   string
	// after is how long the answer takes.
	after, retryAfter time.Duration
}

// account is a provider's limit on all tenants together: so many requests in each window.
type account struct {
	allows, taken int
	window        time.Duration
	resetAt       time.Time
}

// take counts a request, or returns how long it has to wait.
func (a *account) take(now time.Time) time.Duration {
	if !now.Before(a.resetAt) {
		a.taken, a.resetAt = 0, now.Add(a.window)
	}
	if a.taken == a.allows {
		return a.resetAt.Sub(now)
	}
	a.taken++
	return 0
}
