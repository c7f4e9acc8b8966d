package main

func Example() {
	main()
	// Output:
	// Hello. 2 tokens were spent
	// 2 requests arrived
}
