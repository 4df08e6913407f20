package settings

// demo returns the defaults, with what the environment says of the database, the HTTP server and
// the log. HTTPAddr is empty unless it was given.
func (r *reader) demo() *Settings {
	s := Defaults()
	s.DatabaseURL = r.database(&r.DatabaseURL, r.text(&r.DatabaseURL))
	r.observing(s)
	r.tokens(s, true)
	if !r.HTTPAddr.given() {
		s.HTTPAddr = ""
	}
	return s
}

// producer reads the source and the way to it.
func (r *reader) producer() *Settings {
	s := &Settings{Pool: r.pool()}
	if r.source(s); s.Source == "kafka" {
		r.kafkaConnection(&s.Kafka, &r.Kafka, s.Pool)
	} else {
		r.natsConnection(&s.NATS)
	}
	r.ignoring = true
	r.observing(s)
	return s
}
