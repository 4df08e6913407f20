// Package simulation tests the real engine in virtual time, on the in-memory broker and store.
//
// Its stories are short scripts of one behaviour each. Those named TestPromise hold a promise of
// the manual to its figure, which -v shows. Its seeded runs draw policies, traffic and faults at
// random, and have the checker judge what reached the sink. A seed fixes those draws,
// but not the order in which goroutines that are ready together run, so a failing seed may need
// a few tries (-count) to fail again.
//
//	WEIR_TEST_SEEDS=10000 go test ./consumer/internal/simulation -run Seeds
//	WEIR_TEST_SEEDS=1234-1234 go test ./consumer/internal/simulation -run 'Seeds$' -count 20
package simulation
