from rxllm.cli import main

raise SystemExit(main())
