package trim

import "testing"

func wantNear(t *testing.T, what string, got, want int64) {
	t.Helper()
	if got < want-want/50 || got > want+want/50 {
		t.Errorf("%s is %d, want %d within 2%%", what, got, want)
	}
}

func TestASpanTellsSmallRecordsFromLarge(t *testing.T) {
	var s Span
	for i := range int64(2000) { // 10,000 records of 100 bytes, and then as many of 16,000
		s.Add(10*i, 10*i+10, 10*[]int64{100, 16_000}[i/1000])
	}
	wantNear(t, "the whole", s.Keep(0, 20_000, 100, 0), 161_000_000)
	wantNear(t, "the offset of its middle byte", s.After(80_500_000), 14_970)
	wantNear(t, "the last quarter", s.Keep(15_000, 20_000, 100, 0), 80_000_000)
	wantNear(t, "the offset beyond all", s.After(1<<40), 20_000)
	if len(s.marks) > 1000 {
		t.Errorf("it keeps %d marks", len(s.marks))
	}
}

func TestASpanTakesAnEarlierOwnersRecordsForTheLeastTheyCanBe(t *testing.T) {
	wantNear(t, "1,000 records of which one is needed", new(Span).Keep(0, 1000, 300, 300), 300_000)
	wantNear(t, "10 records that hold 1,000 messages", new(Span).Keep(0, 10, 300, 300_000), 300_000)
}

func TestASpanStartsAgainWithItsLog(t *testing.T) {
	var s Span
	s.Add(500, 600, 1<<20)
	s.Add(0, 10, 1000)
	wantNear(t, "the new log", s.Keep(0, 10, 100, 0), 1000)
}
