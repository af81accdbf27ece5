// Reads a history of registers as JSON, and prints whether Porcupine finds it linearizable.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/anishathalye/porcupine"
)

// A read only expects a value, a write only writes one, and a compare-and-swap does both.
type operation struct {
	Key, Expected, Written string
	Start, End             int64
}

func main() {
	var history struct {
		First      string
		Operations []operation
	}
	if err := json.NewDecoder(os.Stdin).Decode(&history); err != nil {
		log.Fatal(err)
	}
	register := porcupine.Model{
		Init: func() any { return history.First },
		Step: func(value, input, _ any) (bool, any) {
			it := input.(operation)
			isPossible := it.Expected == "" || it.Expected == value
			if it.Written == "" {
				return isPossible, value
			}
			return isPossible, it.Written
		},
	}
	byKey := map[string][]porcupine.Operation{}
	for _, it := range history.Operations {
		byKey[it.Key] = append(byKey[it.Key], porcupine.Operation{Input: it, Call: it.Start, Return: it.End})
	}
	for key, operations := range byKey {
		if verdict := porcupine.CheckOperationsTimeout(register, operations, 5*time.Minute); verdict != porcupine.Ok {
			fmt.Println(verdict, "for", key)
			return
		}
	}
	fmt.Println(porcupine.Ok)
}
