// Package extract finds a message's tenant, cost and order key.
package extract

// Rules say where to look.
type Rules struct{}
