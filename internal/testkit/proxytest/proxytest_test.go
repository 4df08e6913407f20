package proxytest

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestFaultsEndWhenHealed(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "half|rest") }))
	defer server.Close()
	p, url := StartURL(t, server.URL)
	want := func(when, body string) {
		t.Helper()
		var got []byte
		if response, err := server.Client().Get(url); err == nil {
			got, _ = io.ReadAll(response.Body)
			response.Body.Close()
		}
		if string(got) != body {
			t.Errorf("%s: got %q, want %q", when, got, body)
		}
	}
	want("at first", "half|rest")

	heal := p.Refuse()
	want("while refusing", "")
	heal()
	want("once healed", "half|rest")

	await := Trap{Find: func(data []byte) int { return bytes.IndexByte(data, '|') }}.Set(t, p)
	want("in the trap", "half")
	await()
	want("after the trap", "half|rest")
}
